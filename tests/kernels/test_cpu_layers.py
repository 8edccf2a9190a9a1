"""The faster layers for CPUs give what transformers' own do, also across the bounds of tiles."""

import pytest

from melmill.extractors.computer import Placement
from melmill.extractors.models import Model
from melmill.extractors.models.definition import Excerpt
from tests.material import babble


@pytest.mark.parametrize("tile", [480, 8000])
def test_tiles_leave_no_seam(tmp_path, monkeypatch, tile):
    tiny_models = pytest.importorskip("tests.tiny_models")
    monkeypatch.setattr("melmill.extractors.models.tiles.TILE_SAMPLES", tile)
    tiny_models.save("mimi", tmp_path)
    computer = Model(source=str(tmp_path)).resolved().load(Placement())
    alone = tiny_models.Alone(tmp_path)
    for length in 1, 479, 8000, 8001, 24_013:
        signal = babble(length, length)
        tiny_models.assert_same(computer([Excerpt(signal)])().values, alone(signal))


@pytest.mark.parametrize(
    "kind", ["mimi", "encodec", "dac", "wav2vec2", "wav2vec2-large", "w2v-bert", "whisper"]
)
def test_every_layer_s_result_changes_only_by_rounding(kind, monkeypatch):
    import torch

    from melmill.extractors.models.cpu_layers import speed_up

    network = pytest.importorskip("tests.tiny_models").build(kind)
    layers = [
        one
        for one in network.modules()
        if isinstance(one, torch.nn.Conv1d | torch.nn.ELU | torch.nn.GroupNorm)
    ]
    widths = [getattr(one, "in_channels", getattr(one, "num_channels", 5)) for one in layers]
    inputs = [3 * torch.randn(2, 150, width).mT for width in widths]
    layers.append(next((one for one in network.modules() if isinstance(one, torch.nn.Linear)), layers[0]))
    inputs.append(torch.randn(2, 40, layers[-1].in_features) if layers[-1] is not layers[0] else inputs[0])
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    with torch.no_grad():
        expected = [layer(values.contiguous()) for layer, values in zip(layers, inputs)]
        speed_up(network)
        for layer, values, wanted in zip(layers, inputs, expected):
            torch.testing.assert_close(layer(values), wanted, atol=1e-4, rtol=1e-4)
