"""Small models of each family, with random weights, and what transformers gives for one cut alone."""

import numpy as np
import torch
import transformers

from tests.material import babble

SMALL = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
ON_SAMPLES = SMALL | {
    "conv_dim": (16,) * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}
LARGE_STYLE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
SPEAKER = {"tdnn_dim": (16,) * 5, "xvector_output_dim": 8}
CODEC = {"num_filters": 4, "hidden_size": 16, "codebook_size": 64, "codebook_dim": 16}
MIMI = {"num_quantizers": 4, "upsample_groups": 16, "vector_quantization_hidden_dimension": 16, "head_dim": 8}
DAC = {"encoder_hidden_size": 4, "decoder_hidden_size": 16, "n_codebooks": 4, "codebook_size": 64}
XCODEC = {
    "acoustic_model_config": {"encoder_hidden_size": 4, "decoder_hidden_size": 16, "hidden_size": 16},
    "semantic_model_config": ON_SAMPLES | {"model_type": "hubert"},
    "codebook_size": 64,
    "target_bandwidths": [0.5, 1.5],
}
WAVTOKENIZER = {"decoder_hidden_size": 32, "decoder_intermediate_size": 32, "decoder_num_layers": 1}
WHISPER = {
    "d_model": 16,
    "encoder_layers": 3,
    "decoder_layers": 1,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
}
WHISPER |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
RAW = ("Wav2Vec2FeatureExtractor", {})
AT_24_KHZ = ("EncodecFeatureExtractor", {})
# The model's class and config, and its processor's.
KINDS = {
    "wav2vec2": ("Wav2Vec2Model", ON_SAMPLES, *RAW),
    "wav2vec2-large": ("Wav2Vec2ForCTC", ON_SAMPLES | LARGE_STYLE, *RAW),
    "hubert": ("HubertModel", ON_SAMPLES, "Wav2Vec2FeatureExtractor", {"do_normalize": False}),
    "wavlm": ("WavLMModel", ON_SAMPLES, *RAW),
    "data2vec": ("Data2VecAudioModel", ON_SAMPLES | {"num_conv_pos_embeddings": 3}, *RAW),
    "conformer": ("Wav2Vec2ConformerModel", ON_SAMPLES, *RAW),
    "unispeech-sat": ("UniSpeechSatModel", ON_SAMPLES, *RAW),
    "w2v-bert": ("Wav2Vec2BertModel", SMALL, "SeamlessM4TFeatureExtractor", {"padding_value": 1.0}),
    "whisper": ("WhisperForConditionalGeneration", WHISPER, "WhisperFeatureExtractor", {}),
    "speaker": ("WavLMForXVector", ON_SAMPLES | SPEAKER, *RAW),
    "mimi": ("MimiModel", CODEC | SMALL | MIMI | {"num_key_value_heads": 2}, *AT_24_KHZ),
    "encodec": ("EncodecModel", CODEC | {"target_bandwidths": [1.5, 3.0]}, *AT_24_KHZ),
    "dac": (
        "DacModel",
        DAC | {"downsampling_ratios": [2, 4, 5, 8]},
        "DacFeatureExtractor",
        {"hop_length": 320},
    ),
    "xcodec": ("XcodecModel", XCODEC, "DacFeatureExtractor", {"hop_length": 320, "sampling_rate": 16000}),
    "wavtokenizer": ("WavTokenizerModel", CODEC | WAVTOKENIZER, "WavTokenizerFeatureExtractor", {}),
}


def build(kind, is_full_size=False):
    """At full size, Mimi and wav2vec2 have the architectures of kyutai/mimi and wav2vec2-base."""
    name, options, *_ = KINDS[kind]
    config = getattr(transformers, name).config_class(**({} if is_full_size else options))
    return getattr(transformers, name)(config).eval()


def save(kind, folder, seed=0, is_full_size=False):
    torch.manual_seed(seed)
    *_, processor, processor_options = KINDS[kind]
    model = build(kind, is_full_size)
    with torch.no_grad():
        for key, values in model.state_dict().items():
            if key.endswith(("codebook.embed", "codebook.embed_sum")):  # they start as zeros
                values.normal_(0, 0.05)
            elif kind == "wavtokenizer" and "bias" in key:  # These would drown the signal.
                values.zero_()
            elif values.ndim == 3 and kind == "dac":  # its own start gives one token for everything
                values.normal_(0, values[0].numel() ** -0.5)
        if kind == "wavtokenizer":  # Its codebook is drawn from its states, so that it has their scale.
            states = model.encoder_model.encoder(torch.from_numpy(babble(64 * 600, 0))[None, None])
            model.encoder_model.quantizer.codebook.embed.copy_(states[0].T)
    model.save_pretrained(folder)
    getattr(transformers, processor)(**processor_options).save_pretrained(folder)
    return f"model:{folder}"


class Alone:
    def __init__(self, source, device="cpu"):
        self.device = device
        self.processor = transformers.AutoFeatureExtractor.from_pretrained(source)
        config = transformers.AutoConfig.from_pretrained(source)
        self.is_speaker_model = config.architectures[0].endswith("XVector")
        kind = transformers.AutoModelForAudioXVector if self.is_speaker_model else transformers.AutoModel
        self.model = kind.from_pretrained(source).eval().to(device)
        self.rate = self.processor.sampling_rate

    @torch.no_grad()
    def __call__(self, signal, layer=-1):
        """Time first, and without the frames that stand for padding."""
        kind = self.model.config.model_type
        inputs = self.processor(signal, sampling_rate=self.rate, return_tensors="pt").to(self.device)
        if kind == "encodec":
            most = max(self.model.config.target_bandwidths)
            return self.model.encode(**inputs, bandwidth=most).audio_codes[0, 0].T.cpu().numpy()
        if kind in ("mimi", "dac", "xcodec", "wavtokenizer"):
            return self.model.encode(inputs["input_values"]).audio_codes[0].T.cpu().numpy()
        if self.is_speaker_model:
            return self.model(**inputs).embeddings.cpu().numpy()
        network = self.model.encoder if kind == "whisper" else self.model
        states = network(**inputs, output_hidden_states=True).hidden_states[layer][0].cpu().numpy()
        if kind == "wav2vec2-bert":
            return states[: inputs.attention_mask.sum()]
        return states[: -(-len(signal) // 320)] if kind == "whisper" else states


def assert_same(actual, expected, share=1e-3):
    """Floats within a share of the largest value, and integers exactly."""
    assert (actual.shape, actual.dtype.kind) == (expected.shape, expected.dtype.kind)
    assert np.abs(actual - expected).max() <= (
        share * np.abs(expected).max() if expected.dtype.kind == "f" else 0
    )
