"""w2v-BERT, which takes pairs of fbank frames."""

from melmill.extractors.models.families.base import Config, EncoderFamily


class W2vBert(EncoderFamily):
    model_types = ("wav2vec2-bert",)
    takes_mels = True

    def reach(self, config: Config) -> tuple[int, int]:
        return 320, 560
