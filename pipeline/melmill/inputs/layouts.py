"""The ways in which published corpora keep their transcripts, as tables of data. To add one, add a line."""

from typing import NamedTuple


class TranscriptLayout(NamedTuple):
    known_from: str  # A corpus that has this layout, for messages.
    name: str  # A regular expression for the file's name, in any letter case.
    line: str  # This matches a line. Its groups are `text`, perhaps `speaker`, and in a list the clip's `id`.
    not_spoken: str = ""  # This matches marks in the text that are not spoken, and are left out.


WHOLE = r"(?P<text>.*)"

# A file for each clip. The group `id` in its name is the clip's name. An earlier layout wins.
CLIP_FILES = (
    TranscriptLayout("LibriTTS", r"(?P<id>.+)\.normalized\.txt", WHOLE),
    TranscriptLayout("LibriTTS", r"(?P<id>.+)\.original\.txt", WHOLE),
    TranscriptLayout("TIMIT", r"(?P<id>s[aix]\d+)\.txt", r"(?:\d+ \d+ )?(?P<text>.*)"),
    TranscriptLayout("VCTK", r"(?P<id>.+)\.txt", WHOLE),
    TranscriptLayout(
        "the Montreal Forced Aligner", r"(?P<id>.+)\.lab", r"(?![\d.]+\s+[\d.]+\s|#$)(?P<text>.*)"
    ),
    TranscriptLayout("THCHS-30", r"(?P<id>.+?)(\.wav)?\.trn", r"(?!\.\./)(?P<text>[^\n]*).*"),
)

# A file for a folder or a split, with a line for each clip.
LISTS = (
    TranscriptLayout("LibriSpeech", r".+\.trans\.txt", r"(?P<id>(?P<speaker>[^-_\s]+)\S*)\s+(?P<text>.*)"),
    TranscriptLayout(
        "LibriTTS", r".+\.trans\.tsv", r"(?P<id>(?P<speaker>[^_\t]+)[^\t]*)\t[^\t]*\t(?P<text>.*)"
    ),
    TranscriptLayout("CMU Arctic", r"txt\.done\.data|.+\.data", r'\(\s*(?P<id>\S+)\s+"(?P<text>.*)"\s*\)'),
    TranscriptLayout("JSUT", r"transcripts?_utf8\.txt", r"(?P<id>[^:]+):(?P<text>.*)"),
    TranscriptLayout("AISHELL-3", r"content\.txt", r"(?P<id>\S+\.wav)\t(?P<text>.*)", r"\s*[a-z]+\d\s*"),
    TranscriptLayout("Baker", r"\d{6}-\d{6}\.txt", r"(?P<id>\d{6})\t(?P<text>.*)", r"#\d"),
    TranscriptLayout("MagicData", r"trans\.txt", r"(?P<id>\S+\.wav)\t(?P<speaker>\S+)\t(?P<text>.*)"),
    TranscriptLayout("OpenSLR", r"utt_spk_text\.tsv", r"(?P<id>\S+)\t(?P<speaker>\S+)\t(?P<text>.*)"),
    TranscriptLayout("OpenSLR", r"line_index.*\.tsv", r"(?P<id>\S+)\t+(?P<text>.*)"),
    TranscriptLayout("OpenSLR", r"line_index.*\.csv", r"[^,]*,\s*(?P<id>[^,]+),\s*(?P<text>.*)"),
    TranscriptLayout(
        "FLEURS", r"(train|dev|test)\.tsv", r"\d+\t(?P<id>\S+\.wav)\t[^\t]*\t(?P<text>[^\t]*)\t.*"
    ),
    TranscriptLayout("KsponSpeech", r".+\.trn", r"(?P<id>\S+) :: (?P<text>.*)"),
    TranscriptLayout("CMU Sphinx", r".+\.transcription", r"(?P<text>.*)\((?P<id>[^()]+)\)", r"</?s>"),
    TranscriptLayout("VoxForge", r"prompts(\.txt)?", r"(?P<id>\S+)\s+(?P<text>.*)"),
    TranscriptLayout(
        "MLS, AISHELL or Kaldi",
        r"(.*transcript.*|trans|text)\.(txt|tsv)|text",
        r"(?P<id>[^\s|]+)\s+(?P<text>[^\t]*)",
    ),
)

# A clip's name may have this ending, which its id in a list lacks. VCTK names the microphone there.
CLIP_ENDING = r"_mic\d$"

# Lists with `|` between their columns have no header. After the clip's name or path, each column holds
# (s)entences, the same sentences (r)ewritten, (l)abels or (n)umbers.
PIPE_LISTS = {
    r"[sln]": ("text",),  # LJSpeech, Tacotron
    r"[sln]r": ("text", "normalized_text"),  # LJSpeech, M-AILABS
    r"ss": ("text", "normalized_text"),  # The second may also be phonemes.
    r"[ln]s": ("speaker", "text"),  # Piper, VITS
    r"s[ln]": ("text", "speaker"),  # StyleTTS 2, Flowtron
    r"[ln]ls": ("speaker", "language", "text"),  # GPT-SoVITS, Bert-VITS2
    r"[ln][ln]s": ("speaker", "speaker_number", "text"),
    r"[ln]s[sr]": ("speaker", "text", "normalized_text"),
    r"s[sr]n": ("text", "normalized_text", "length"),  # CSS10
    r"s[ln]ln": ("text", "speaker", "emotion", "length"),  # RAD-TTS
    r"s[sr][sr]ns": ("text", "normalized_text", "decomposed_text", "length", "translation"),  # KSS
}
