"""Statistics, signals and images."""

import collections
import io
import math
import warnings

import numpy

import gputensor.numpy as np


def samples(*shape):
    return np.random.default_rng(5).normal(size=shape)


def running_moments(jit):
    class Moments:
        def __init__(self):
            self.count, self.mean, self.squares, self.peak = 0, 0.0, 0.0, -math.inf

        @jit
        def add(self, x):
            self.count += 1
            delta = x - self.mean
            self.mean += delta / self.count
            self.squares += delta * (x - self.mean)
            self.peak = max(self.peak, x.max())

    moments = Moments()
    for row in samples(10, 3):
        moments.add(row)
    return moments


def masked_cleaning(jit):
    @jit
    def clean(u, v):
        missing = np.isnan(u)
        u[missing] = u[~missing].mean()
        u[u > 0] *= -1
        large = abs(v) > 0.5
        u[large] = v[large] ** 2
        return v[large].mean(), missing.sum()

    data = samples(3, 2, 8)
    data[0, 0, 2] = data[2, 0, :3] = np.nan
    return [clean(u, v) for u, v in data], data


def sigma_clipping(jit):
    @jit
    def clip(x, sigmas=1.6):
        while True:
            kept = x[abs(x - x.mean()) < sigmas * x.std()]
            if len(kept) == len(x) or len(kept) < 5:
                return kept
            print(f"dropped {len(x) - len(kept)} of {x.size}")
            x = kept

    return [clip(row) for row in samples(3, 10)]


def group_by(jit):
    @jit
    def summarise(keys, values):
        groups, inverse = np.unique(keys, return_inverse=True)
        means = np.bincount(inverse, weights=values) / np.bincount(inverse)
        return {int(group): mean for group, mean in zip(groups, means)}

    return [summarise(np.array(keys), samples(5)) for keys in ([3, 1, 3, 7, 1], [2, 2, 2, 0, 0], [5, 4, 3, 2, 2])]


def peak_windows(jit):
    @jit
    def peaks(signal):
        (where,) = np.nonzero((signal[1:-1] > signal[:-2]) & (signal[1:-1] > signal[2:]))
        top = signal.argmax()
        window = signal[max(top - 2, 0) : top + 3]
        window -= window.mean()
        return where + 1, window

    data = samples(3, 10)
    return [peaks(row) for row in data], data


def sizes_computed_with_numpy(jit):
    interior = np.arange(9) % 4 != 0

    @jit
    def features(u):
        flat = u.reshape(np.prod(u.shape))
        return flat[: int(np.sqrt(len(flat)))], flat[interior] * 2

    images = samples(3, 3, 3)
    results = [features(images[0]), features(images[1])]
    interior[:2] = True, False
    results.append(features(images[2]))
    interior[4] = True
    return results, features(images[2]), images


def principal_components(jit):
    class Components:
        def __init__(self, share):
            self.share = share

        @jit
        def fit(self, x):
            self.mean_ = x.mean(axis=0)
            variances = np.linalg.eigvalsh(np.cov(x - self.mean_, rowvar=False))[::-1]
            self.count_ = int(np.searchsorted(np.cumsum(variances) / variances.sum(), self.share)) + 1
            self.variances_ = variances[: self.count_]
            return self

    return [Components(share).fit(samples(10, 4)) for share in (0.3, 0.8, 0.99)]


def moving_average(jit):
    window = collections.deque(maxlen=3)

    @jit
    def smooth(frame):
        window.append(frame)
        return sum(window) / len(window)

    return [smooth(frame) for frame in samples(6, 2)], window


def confusion_matrix(jit):
    matrix, totals = np.zeros((3, 3), int), collections.defaultdict(float)

    @jit
    def score(split, logits, labels):
        predicted = logits.argmax(axis=1)
        np.add.at(matrix, (labels, predicted), 1)
        totals[f"{split}/correct"] += (predicted == labels).sum().item()
        totals[f"{split}/seen"] += len(labels)

    for split, logits in zip(["train", "train", "test", "train"], samples(4, 5, 3)):
        score(split, logits, np.array([0, 1, 2, 1, 0]))
    return matrix, totals


def bootstrap(jit):
    rng = np.random.default_rng(6)

    @jit
    def interval(x):
        means = x[rng.integers(0, len(x), (12, len(x)))].mean(axis=1)
        return tuple(np.percentile(means, [5, 95]))

    return [interval(samples(6)) for _ in range(3)], rng.random()


def band_pass_filter(jit):
    band = {"low": 1.0, "high": 3.0}

    @jit
    def filtered(signal, rate):
        spectrum = np.fft.rfft(signal * np.hanning(len(signal)))
        frequency = np.fft.rfftfreq(len(signal), 1 / rate)
        spectrum[(frequency < band["low"]) | (frequency > band["high"])] = 0
        return np.fft.irfft(spectrum)

    first = filtered(samples(16), 10.0), filtered(samples(16), 7.0)
    band["high"] = 2.0
    return first, filtered(samples(16), 7.0)


def standardised_columns(jit):
    @jit
    def standardise(table):
        result = {}
        for name, column in sorted(table.items()):
            if column.std() < 1e-12:
                warnings.warn(f"{name} is constant", stacklevel=1)
                continue
            result[name] = (column - column.mean()) / column.std()
        return result

    return [standardise({"height": samples(4), "age": np.arange(4.0) * slope}) for slope in (1, 0, 2, 0)]


def plotted_residuals(jit):
    from matplotlib.figure import Figure

    axes, report = Figure().subplots(), io.StringIO()

    @jit
    def fit(x, y):
        slope, intercept = np.polyfit(x, y, 1)
        residual = y - (slope * x + intercept)
        axes.plot(x, residual)
        print(f"{slope:.3f},{intercept:.3f}", file=report)
        return np.sqrt(np.mean(residual**2))

    errors = [fit(np.arange(5.0), y) for y in samples(3, 5)]
    return errors, [numpy.array(line.get_ydata()) for line in axes.lines], report.getvalue()
