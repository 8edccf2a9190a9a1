"""Joins the phrases of one recording into speakers, by average linkage.

The mean similarity between two clusters of unit vectors is the product of their means. So a cluster is only
its mean and its weight, and a long recording is first reduced block by block.
"""

from typing import NamedTuple

import numpy as np

BLOCK = 500
RELIABLE_SECONDS = 1.2  # A phrase with less speech alone founds no cluster.
LEAST_SPEAKER_SECONDS = 8.0  # A smaller cluster counts only if it is unlike all the others.
# These distances are multiples of the threshold.
UNLIKE = 1.25
SAME_CENTRE = 0.5  # The centres of two clusters have little noise, so they must be far closer than phrases.


class Bounds(NamedTuple):
    least: int
    most: float


class Clusters(NamedTuple):
    means: np.ndarray
    weights: np.ndarray


def merged(clusters: Clusters, threshold: float, bounds: Bounds) -> Clusters:
    """Merges the nearest two clusters, for as long as they are within a cosine distance or too many."""
    means, weights = clusters.means.copy(), clusters.weights.copy()
    similarities = means @ means.T
    np.fill_diagonal(similarities, -np.inf)
    nearest = similarities.argmax(1)
    numbers = np.arange(len(means))
    for count in range(len(means), bounds.least, -1):
        first = int(similarities[numbers, nearest].argmax())
        second = nearest[first]
        if 1 - similarities[first, second] > threshold and count <= bounds.most:
            break
        share = weights[second] / (weights[first] + weights[second])
        means[first] += share * (means[second] - means[first])
        joined = (1 - share) * similarities[first] + share * similarities[second]
        similarities[first] = similarities[:, first] = joined
        similarities[second] = similarities[:, second] = -np.inf
        weights[first] += weights[second]
        weights[second] = 0
        stale = np.flatnonzero(((nearest == first) | (nearest == second)) & (weights > 0))
        nearest[stale] = similarities[stale].argmax(1)
    return Clusters(means[weights > 0], weights[weights > 0])


def reduced(clusters: Clusters, threshold: float, least: int) -> Clusters:
    """Merges within blocks of neighbours, until one block is left or that no longer helps."""
    while len(clusters.means) > BLOCK:
        starts = range(0, len(clusters.means), BLOCK)
        blocks = (Clusters(*(one[at : at + BLOCK] for one in clusters)) for at in starts)
        fewer = (merged(block, threshold, Bounds(max(least, BLOCK // 10), np.inf)) for block in blocks)
        before = len(clusters.means)
        clusters = Clusters(*map(np.concatenate, zip(*fewer)))
        if len(clusters.means) > 0.9 * before:
            break
    return clusters


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(1e-12, np.linalg.norm(vectors, axis=-1, keepdims=True))


def centres_of(vectors: np.ndarray, seconds: np.ndarray, threshold: float, bounds: Bounds) -> np.ndarray:
    """Returns a unit vector for each speaker. The phrases come in the order of time."""
    is_reliable = seconds >= min(RELIABLE_SECONDS, np.sort(seconds)[-bounds.least :][0])
    clusters = Clusters(vectors[is_reliable].astype(np.float32), np.maximum(0.01, seconds[is_reliable]))
    clusters = merged(reduced(clusters, threshold, bounds.least), threshold, bounds._replace(most=np.inf))
    means, weights = without_small(clusters, threshold, bounds.least)
    return unit(merged(Clusters(unit(means), weights), SAME_CENTRE * threshold, bounds).means)


def without_small(clusters: Clusters, threshold: float, least: int) -> Clusters:
    means, weights = (one[np.argsort(-clusters.weights, kind="stable")] for one in clusters)
    kept = list(range(max(least, (weights >= LEAST_SPEAKER_SECONDS).sum())))[: len(means)]
    for number in range(len(kept), len(means)):
        if 1 - (means[kept] @ means[number]).max() > UNLIKE * threshold:
            kept.append(number)
    return Clusters(means[kept], weights[kept])
