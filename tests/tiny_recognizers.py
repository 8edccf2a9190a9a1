"""Small recognizers with random weights, and what transformers' greedy decoding gives for one cut alone."""

import json
import string
from functools import cache, partial

import tokenizers
import torch
import transformers
from safetensors.torch import save_file

from tests import tiny_models

RATE = 16000
PROMPT = ["<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"]
ALPHABETS = {
    "eng": string.ascii_lowercase,
    "rus": "абвгдежзиклмнопрстуя",
    "cmn-script_simplified": "今天气很好我们",
}
ENCODER = tiny_models.SMALL | {"subsampling_conv_channels": 8, "initializer_range": 0.5}


def symbols_of(letters):
    return {one: number for number, one in enumerate(["<pad>", "<unk>", "|", *letters])}


def save_wav2vec2(folder, vocabulary, size, language=None, **options):
    options = tiny_models.ON_SAMPLES | {"vocab_size": size, "initializer_range": 0.5} | options
    config = transformers.Wav2Vec2Config(**options)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", target_lang=language).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return config


def save_ctc(folder, **options):
    symbols = symbols_of(string.ascii_uppercase)
    save_wav2vec2(folder, symbols, len(symbols), **options)


def save_mms(folder):
    vocabulary = {language: symbols_of(letters) for language, letters in ALPHABETS.items()}
    options = tiny_models.LARGE_STYLE | {"adapter_attn_dim": 4}
    config = save_wav2vec2(folder, vocabulary, len(vocabulary["eng"]), "eng", **options)
    for language, symbols in vocabulary.items():
        config.vocab_size = len(symbols)
        weights = transformers.Wav2Vec2ForCTC(config)._get_adapters()
        save_file(weights, folder / f"adapter.{language}.safetensors")


def save_whisper(folder):
    """Its tenth position points at the last token, as random weights would never end a text."""
    symbols = {one: number for number, one in enumerate([*string.ascii_lowercase, *PROMPT])}
    end, start, no_times = map(symbols.get, PROMPT)
    tokens = {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": start}
    options = {"vocab_size": len(symbols), "init_std": 0.5, "begin_suppress_tokens": None}
    model = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(**tiny_models.WHISPER, **tokens, **options)
    )
    decoder = model.get_decoder()
    ending = decoder.embed_tokens.weight.data[end].normal_(0, 0.5)
    decoder.embed_positions.weight.data[10] = 1000 * (ending - ending.mean())
    model.generation_config = transformers.GenerationConfig(
        **tokens,
        no_timestamps_token_id=no_times,
        is_multilingual=False,
        begin_suppress_tokens=[end],
        suppress_tokens=[start, no_times],
    )
    model.save_pretrained(folder)
    transformers.WhisperTokenizer(symbols, [], extra_special_tokens=PROMPT[1:]).save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)


def letter_tokenizer(kind, specials):
    symbols = {one: number for number, one in enumerate([*string.ascii_lowercase, *specials.values()])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(symbols, specials["unk_token"]))
    return kind(tokenizer_object=backend, **specials)


def save_parakeet(network_class, folder):
    specials = {"unk_token": "<unk>", "pad_token": "<pad>", "sep_token": "<blank>"}
    tokenizer = letter_tokenizer(transformers.ParakeetTokenizer, specials)
    pad, blank = tokenizer.pad_token_id, tokenizer.sep_token_id
    kind = getattr(transformers, network_class)
    sizes = {"vocab_size": len(tokenizer), "decoder_hidden_size": 16, "max_symbols_per_step": 3}
    model = kind(kind.config_class(encoder_config=ENCODER, pad_token_id=pad, blank_token_id=blank, **sizes))
    with torch.no_grad():
        model.joint.head.weight.normal_(0, 1)
        model.joint.head.bias.zero_()
        model.joint.head.weight[: len(tokenizer)][26:blank] = 0  # Only letters and the blank can win.
    durations = range(len(tokenizer), model.joint.head.out_features)
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=blank, pad_token_id=pad, suppress_tokens=list(durations) or None
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    transformers.ParakeetFeatureExtractor().save_pretrained(folder)


def save_moonshine(folder):
    specials = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    tokenizer = letter_tokenizer(transformers.PreTrainedTokenizerFast, specials)
    start, end = tokenizer.bos_token_id, tokenizer.eos_token_id
    config = transformers.MoonshineConfig(
        vocab_size=len(tokenizer),
        hidden_size=40,
        intermediate_size=32,
        **{
            f"{part}_num_{name}": 2
            for part in ("encoder", "decoder")
            for name in ("hidden_layers", "attention_heads")
        },
        initializer_range=0.5,
        decoder_start_token_id=start,
        bos_token_id=start,
        eos_token_id=end,
    )
    model = transformers.MoonshineForConditionalGeneration(config)
    model.generation_config.max_new_tokens = 12
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder)


KINDS = {
    "whisper": save_whisper,
    "ctc": save_ctc,
    "ctc with an adapter": partial(save_ctc, add_adapter=True, num_adapter_layers=2),
    "mms": save_mms,
    "tdt": partial(save_parakeet, "ParakeetForTDT"),
    "rnnt": partial(save_parakeet, "ParakeetForRNNT"),
    "moonshine": save_moonshine,
}


def save(kind, folder):
    torch.manual_seed(0)
    KINDS[kind](folder)
    return folder


@cache
def by_transformers(source, **options):
    """Returns a model's feature extractor, its tokenizer and its network."""
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(source).architectures[0])
    return (
        transformers.AutoFeatureExtractor.from_pretrained(source),
        transformers.AutoTokenizer.from_pretrained(source, **options),
        kind.from_pretrained(source, **options, ignore_mismatched_sizes=bool(options)),
    )


@torch.no_grad()
def greedy_text(source, samples, target_lang=None, **options):
    extractor, tokenizer, network = by_transformers(
        source, **({"target_lang": target_lang} if target_lang else {})
    )
    whole = {"truncation": False, "padding": "longest"} if len(samples) > 30 * RATE else {}
    inputs = extractor(samples, sampling_rate=RATE, return_tensors="pt", **whole)
    if type(network).__name__.endswith("ForCTC"):
        return tokenizer.decode(network(**inputs).logits[0].argmax(-1)).strip()
    tokens = network.generate(**inputs, **options)
    if hasattr(network, "joint"):
        return tokenizer.decode(tokens.sequences[0], skip_special_tokens=True, group_tokens=False).strip()
    return tokenizer.decode(tokens[0], skip_special_tokens=True).strip()
