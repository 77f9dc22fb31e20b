import os

import flax.linen as nn
import jax
import numpy as np
import pytest

from fedjax_sim import InputError
from fedjax_sim.data.dataset import Scaling
from fedjax_sim.models import CNN, DNN, Transfer, _transfer
from fedjax_sim.models._transfer import frozen_features
from fedjax_sim.models.network import adapt
from fedjax_sim.models.stages import stages_of

RESNET, MOBILENET, EFFICIENTNET = (
    "timm/resnet18.a1_in1k",
    "timm/mobilenetv2_100.ra_in1k",
    "timm/efficientnet_b0.ra_in1k",
)
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 20, 24, 3), np.uint8)
BYTES = Scaling(255)

# Expected values are from timm 1.0.32 on PyTorch 2.13, after PyTorch's antialiased bicubic resize of IMAGES / 255
# and ImageNet's normalisation. Here: the first six features of its ResNet and EfficientNet classes, built to the
# shapes of `small_tensors` and loaded with them, at size 45.
TIMM = {
    RESNET: [[4.02576, 7.46988, 0.42404, 4.226, 11.62014, 1.56856], [5.9108, 8.15482, 0, 1.86288, 13.05957, 1.91174]],
    MOBILENET: [[0, 1.03134, 0, 3.11926, 1.11529, 1.80064], [0, 1.84226, 0, 2.01817, 1.07744, 1.7629]],
    EFFICIENTNET: [
        [-0.13443, -0.27823, -0.2146, 0.37035, 1.84933, 0.33961],
        [-0.1342, -0.27825, -0.21594, 0.3731, 1.84289, 0.34079],
    ],
}
# With the ImageNet weights, at size 224: four columns, their values, and each image's sum over all columns.
PRETRAINED = {
    RESNET: (
        [29, 203, 288, 418],
        [[1.81880, 2.08263, 3.76749, 1.22196], [1.25687, 2.32897, 3.74557, 1.39629]],
        [51.36418, 44.84189],
    ),
    MOBILENET: (
        [3, 651, 866, 907],
        [[4.62486, 4.67301, 3.47099, 5.57058], [4.16419, 4.59870, 4.05465, 5.83863]],
        [197.5631, 187.8938],
    ),
    EFFICIENTNET: (
        [127, 812, 834, 1045],
        [[3.83830, 3.44489, 3.01672, 5.13164], [3.38448, 3.09479, 2.67308, 6.49340]],
        [87.29662, 77.98677],
    ),
}


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("FEDJAX_SIM_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def model(small_weights):
    return Transfer(weights=small_weights(), size=45)


@pytest.mark.parametrize("backbone", TIMM)
def test_small_backbones_match_timm_over_several_batches(small_weights, backbone):
    rows = np.random.default_rng(0).integers(0, 2, 101)  # a batch holds 99 at most
    model = Transfer(backbone=backbone, weights=small_weights(backbone), size=45)
    features = frozen_features(model, IMAGES[rows], BYTES)
    assert (features.shape, features.dtype) == ((101, 16), np.float32)
    np.testing.assert_allclose(features[:, :6], np.array(TIMM[backbone])[rows], atol=5e-5, rtol=2e-5)


@pytest.mark.skipif(not os.environ.get("FEDJAX_SIM_TEST_DATA"), reason="set FEDJAX_SIM_TEST_DATA to download weights")
@pytest.mark.parametrize("backbone", PRETRAINED)
def test_pretrained_backbones_match_timm(backbone):
    model = Transfer(backbone=backbone)
    if backbone != RESNET:  # the default must download; a mirror of the hub may lack the others
        try:
            _transfer._weights_file(model)
        except InputError as error:
            pytest.skip(str(error))
    features = frozen_features(model, IMAGES, BYTES)
    columns, expected, sums = PRETRAINED[backbone]
    np.testing.assert_allclose(features[:, columns], expected, atol=1e-4)
    np.testing.assert_allclose(features.sum(1), sums, rtol=2e-5)


def test_grey_floats_and_a_datasets_own_normalisation_change_nothing(model):
    grey = IMAGES[..., :1]
    expected = frozen_features(model, grey.repeat(3, -1), BYTES)
    for x, scaling in [(grey, Scaling(255, (0.1307,), (0.3081,))), (grey / 255, Scaling())]:
        np.testing.assert_allclose(frozen_features(model, x, scaling), expected, atol=1e-4)


def test_the_cache_is_keyed_by_content_and_survives_damage(model, small_weights, monkeypatch, tmp_path, caplog):
    computed = []

    def count(*_):
        computed.append(1)
        return np.full((2, 4), len(computed), np.float32)

    def version(model=model, x=IMAGES, scaling=BYTES, **options):
        return frozen_features(model, x, scaling, **options)[0, 0]

    monkeypatch.setattr(_transfer, "_compute", count)
    assert [version(), version(model.clone(classes=3), IMAGES.copy()), version(cache=False), version()] == [1, 1, 2, 1]
    (saved,) = (tmp_path / "cache/features").iterdir()
    saved.write_bytes(saved.read_bytes()[:-4])
    assert [version(), version()] == [3, 3]
    assert [version(x=IMAGES[::-1]), version(scaling=Scaling(256)), version(model.clone(size=64))] == [4, 5, 6]
    small_weights(change=lambda tensors: tensors["bn1.bias"].fill(0))
    assert version() == 7
    monkeypatch.setenv("FEDJAX_SIM_CACHE", str(saved))  # a file, so no folder can be made there
    assert version() == 8
    assert "could not be cached" in caplog.text


def test_the_whole_model_takes_the_variables_of_its_head(small_weights):
    model = Transfer(classes=3, weights=small_weights(), size=45, hidden=(4,))
    assert (stages_of(model).trained, stages_of(CNN()).trained) == (DNN(classes=3, hidden=(4,)), CNN())
    features = frozen_features(model, IMAGES, BYTES)
    head = adapt(model.fedjax_sim_stages().trained, jax.ShapeDtypeStruct(features.shape, features.dtype))
    variables = head.init(jax.random.key(0))
    expected = head.apply(variables, features, train=False).outputs
    np.testing.assert_allclose(model.apply(variables, BYTES(IMAGES)), expected, atol=1e-5)


def test_the_weights_are_read_once_and_the_forward_pass_needs_no_file(model, small_weights, monkeypatch):
    reads, load, x = [], _transfer._load, BYTES(IMAGES)
    monkeypatch.setattr(_transfer, "_load", lambda *args: reads.append(args) or load(*args))
    variables = {"params": {"output": {"kernel": np.ones((16, 10), np.float32), "bias": np.zeros(10, np.float32)}}}
    jax.eval_shape(model.apply, variables, x)  # what a trace loads must outlive it
    bound = model.bind(variables)
    expected = bound(x)
    np.testing.assert_array_equal(model.apply(variables, x), expected)
    assert len(reads) == 1

    model.weights.unlink()
    np.testing.assert_array_equal(bound(x), expected)
    small_weights(change=lambda tensors: tensors["bn1.bias"].fill(0))
    assert not np.allclose(model.apply(variables, x), expected)


def test_the_trained_head_takes_the_models_initialiser():
    ones = nn.initializers.ones
    assert stages_of(Transfer(kernel_init=ones)).trained == DNN(hidden=(), kernel_init=ones)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop("layer2.1.bn2.running_var"), "no tensor layer2.1.bn2.running_var"),
        (lambda tensors: tensors.update({"layer1.0.conv3.weight": np.ones(1)}), "tensor layer1.0.conv3.weight, for"),
        (lambda tensors: tensors.update({"conv1.weight": np.ones((64, 4, 7, 7))}), "does not hold the weights of"),
        (lambda tensors: tensors["layer4.0.bn2.bias"].fill(np.nan), "not finite"),
    ],
)
def test_wrong_weights_are_refused(small_weights, change, message):
    with pytest.raises(InputError, match=message):
        frozen_features(Transfer(weights=small_weights(change=change), size=45), IMAGES, BYTES)


@pytest.mark.parametrize(
    ("backbone", "other"), [(MOBILENET, EFFICIENTNET), (EFFICIENTNET, MOBILENET), (RESNET, MOBILENET)]
)
def test_another_backbones_weights_are_refused(small_weights, backbone, other):
    with pytest.raises(InputError, match=f"does not hold the weights of {backbone}"):
        frozen_features(Transfer(backbone=backbone, weights=small_weights(other)), IMAGES, BYTES)


def test_a_truncated_or_missing_file_is_refused(model):
    model.weights.write_bytes(model.weights.read_bytes()[:-10])
    with pytest.raises(InputError, match="is not a whole safetensors file"):
        frozen_features(model, IMAGES, BYTES)
    model.weights.unlink()
    with pytest.raises(InputError, match="does not exist"):
        frozen_features(model, IMAGES, BYTES)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 5)), "takes images"),
        (np.zeros((2, 3, 8, 8)), "channels last"),
        (np.float32([0, np.nan] * 200).reshape(-1, 1, 1, 1), "hold a NaN"),
        (IMAGES.astype(np.float32), "floats from 0 to 1, but their mean is 12"),
    ],
)
def test_inputs_that_are_not_pixels_are_refused(x, message):
    with pytest.raises(InputError, match=message):
        frozen_features(Transfer(), x, Scaling())


def test_a_misspelt_backbone_gets_the_nearest():
    with pytest.raises(InputError, match=r"did you mean 'timm/resnet18\.a1_in1k'"):
        Transfer(backbone="resnet18.a1_in1k")
