"""Models that Keras 3 exports and that Keras 2 saves: their values and gradients are TensorFlow's."""

import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import gputensor as gt

from .support import assert_close, load, normal

pytestmark = pytest.mark.filterwarnings("error:load_saved_model")


def cnn(k):
    x = image = k.Input((None, None, 3), name="x")
    x = k.layers.Conv2D(8, 3, 2, "same", activation="relu")(k.layers.Rescaling(0.5, 0.1)(x))
    x = k.layers.MaxPooling2D(3, 2, "same")(k.layers.BatchNormalization()(x))
    x = x + k.layers.SeparableConv2D(8, 3, padding="same", activation="swish")(x)
    x = k.layers.Dropout(0.5)(k.layers.GlobalAveragePooling2D()(k.layers.AveragePooling2D(2, padding="same")(x)))
    return k.Model(image, k.layers.Dense(5, activation="softmax")(x)), [normal(2, 16, 13, 3), normal(1, 9, 22, 3)]


def fixed_cnn(k):
    layers = [k.layers.ZeroPadding2D(), k.layers.Conv2D(4, 3), k.layers.PReLU(), k.layers.MaxPooling2D()]
    layers += [k.layers.DepthwiseConv2D(2, depth_multiplier=2), k.layers.ReLU(6), k.layers.Flatten()]
    model = k.Sequential([k.Input((8, 8, 1), name="x"), *layers, k.layers.Dense(3, activation="hard_sigmoid")])
    return model, [normal(1, 8, 8, 1), normal(3, 8, 8, 1)]


def decoder(k):
    x = image = k.Input((None, None, 4), name="x")
    x = k.layers.Conv2D(4, 3, dilation_rate=2, padding="same", activation="gelu")(x)
    x = k.layers.GroupNormalization(2)(k.layers.Conv2DTranspose(4, 3, 2, "same")(x))
    x = k.layers.UpSampling2D(interpolation="bilinear")(k.layers.Cropping2D(1)(k.layers.UpSampling2D()(x)))
    x = k.layers.UnitNormalization()(k.layers.Conv2D(4, 2, groups=2, activation="elu")(x))
    return k.Model(image, x), [normal(2, 4, 5, 4), normal(1, 7, 2, 4)]


def signal(k):
    x = series = k.Input((None, 3), name="x")
    x = k.layers.Normalization(mean=[1, 2, 3], variance=[4, 5, 6])(x)
    x = k.layers.Conv1D(4, 3, dilation_rate=2, padding="causal", activation="tanh")(x)
    x = k.layers.Conv1DTranspose(4, 3, 2)(k.layers.MaxPooling1D()(x))
    x = k.layers.Concatenate()([k.layers.Attention()([x, x]), k.layers.AdditiveAttention()([x, x])])
    return k.Model(series, k.layers.GlobalMaxPooling1D()(x)), [normal(2, 7, 3), normal(3, 12, 3)]


def tokens():
    """A zero is padding."""
    return [np.int32([[3, 1, 4, 1, 0], [5, 9, 0, 0, 0]]), np.int32([[2, 7, 1, 8, 2, 8, 1, 8, 0]])]


def transformer(k):
    words = k.Input((None,), dtype="int32", name="x")
    x = k.layers.Embedding(10, 8, mask_zero=True)(words)
    for _ in range(2):
        attended = k.layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x, use_causal_mask=True)
        x = k.layers.LayerNormalization()(k.layers.Add()([x, attended]))
        x = k.layers.Add()([x, k.layers.Dense(8)(k.layers.Dense(16, activation="gelu")(x))])
    return k.Model(words, k.layers.Dense(3)(k.layers.GlobalAveragePooling1D()(x))), tokens()


def masked_recurrent(k):
    words = k.Input((None,), dtype="int32", name="x")
    x = k.layers.Bidirectional(k.layers.LSTM(3, return_sequences=True))(
        k.layers.Embedding(10, 4, mask_zero=True)(words)
    )
    return k.Model(words, k.layers.GRU(3)(x)), tokens()


def recurrent(k):
    layers = [k.layers.SimpleRNN(4, return_sequences=True), k.layers.TimeDistributed(k.layers.Dense(3))]
    return k.Sequential([k.Input((6, 3), name="x"), *layers, k.layers.LSTM(2)]), [normal(2, 6, 3), normal(1, 6, 3)]


MODELS = [cnn, fixed_cnn, decoder, signal, transformer, masked_recurrent, recurrent]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Builds and saves each model once. Every weight is moved, since many start as zeros or ones."""
    made = {}

    def get(build, k):
        if (build, k) not in made:
            k.utils.set_random_seed(0)
            model, samples = build(k)
            for place, weight in enumerate(model.weights):
                weight.assign_add(0.1 * normal(*weight.shape, seed=place))
            folder = str(tmp_path_factory.mktemp(build.__name__))
            model.export(folder, verbose=False) if k is keras else model.save(folder)
            made[build, k] = folder, model, samples
        return made[build, k]

    return get


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize("build", MODELS)
def test_values_and_gradients_match_at_two_sizes(build, k, saved, device):
    folder, model, samples = saved(build, k)
    graph = load(folder)["serving_default"]
    (key,) = graph.outputs
    for x in samples:
        assert_close(graph(x=x)[key], model(x))

    # A weight is found by its value, which does not lean on how Keras names it.
    x, weights = tf.constant(samples[0]), model.trainable_weights
    names = [next(n for n, ours in graph.weights.items() if np.array_equal(ours.numpy(), w.numpy())) for w in weights]
    is_float, cotangent = x.dtype.is_floating, normal(*model(x).shape)
    with tf.GradientTape() as tape:
        tape.watch([x] * is_float)
        total = tf.reduce_sum(model(x) * cotangent)
    theirs = tape.gradient(total, [*weights, *[x] * is_float])

    def loss(values):
        return gt.sum(graph.apply(dict(zip(names, values)), values[-1] if is_float else samples[0])[key] * cotangent)

    ours = gt.grad(loss)([*(graph.weights[name] for name in names), *[gt.asarray(samples[0])] * is_float])
    assert_close(
        gt.concat([each.reshape(-1) for each in ours]),
        np.concatenate([tf.convert_to_tensor(each).numpy().ravel() for each in theirs]),
    )


@pytest.mark.parametrize("build", [cnn, transformer, masked_recurrent])
def test_it_compiles_saves_and_pickles(build, saved, tmp_path):
    folder, model, samples = saved(build, keras)
    graphs = load(folder)
    gt.save(tmp_path / "model.safetensors", graphs)
    again = gt.load(tmp_path / "model.safetensors")
    assert list(again) == ["serve", "serving_default"]
    for each in (graphs, again):
        assert all(x is each["serve"].weights[name] for name, x in each["serving_default"].weights.items())
    for f in (gt.jit(graphs["serve"]), again["serve"], pickle.loads(pickle.dumps(graphs["serve"]))):
        assert_close(f(gt.asarray(samples[1]))["output_0"], model(samples[1]))


def test_weights_and_values_have_the_names_of_their_layers(tmp_path):
    layers = [keras.layers.Dense(4, activation="relu", name="hidden"), keras.layers.Dense(2, name="last")]
    keras.Sequential([keras.Input((3,), name="x"), *layers], name="net").export(tmp_path, verbose=False)
    graph = load(tmp_path)["serve"]
    assert set(graph.weights) == {f"net/{layer}/{part}" for layer in ("hidden", "last") for part in ("kernel", "bias")}
    (name,) = (name for name in graph.names if name.endswith("/Relu"))
    assert_close(graph.cut(outputs=name)(normal(5, 3))[name], layers[0](normal(5, 3)))


def test_inputs_with_open_batches_go_together(device, tmp_path):
    a, b = keras.Input((None, 4), name="a"), keras.Input((None, 4), name="b")
    attended = keras.layers.GroupQueryAttention(2, 4, 2)(a, b)
    results = {"attended": keras.layers.RMSNormalization()(attended), "joined": keras.layers.Concatenate(1)([a, b])}
    (model := keras.Model({"a": a, "b": b}, results)).export(tmp_path, verbose=False)
    graph, given = load(tmp_path)["serving_default"], {"a": normal(2, 3, 4), "b": normal(2, 5, 4)}
    for key, theirs in model(given).items():
        assert_close(graph(**given)[key], theirs)
    with pytest.raises(ValueError):
        graph(a=normal(2, 3, 4), b=normal(3, 5, 4))
