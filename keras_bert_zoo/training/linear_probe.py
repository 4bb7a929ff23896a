"""A logistic or a linear regression on fixed vectors, solved to the end."""

import numpy as np

_USUAL_CURVATURE = 0.03  # of a row's loss near the solution, for a label that every row has
_PENALTY = 0.01  # on the kernel, against the sum of the losses of vectors of length 1


def solve(
    vectors: np.ndarray,
    present: np.ndarray,
    weights: np.ndarray,
    is_exclusive: bool,
    offsets: np.ndarray | float = 0.0,
    fixed: int = 0,
    penalty: float = _PENALTY,
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias. `present` holds probabilities, [rows, labels], like `weights`.

    `offsets` are added to the logits, and the last `fixed` labels have nothing but those.
    """
    from scipy import optimize, special  # slow to import

    # Along the vectors' own axes, each scaled by its curvature, rare labels take far fewer steps.
    spreads, axes = np.linalg.eigh(vectors.T.astype(np.float64) @ vectors)
    inputs = np.pad(vectors @ axes, [(0, 0), (0, 1)], constant_values=1)
    shape = (inputs.shape[1], present.shape[1] - fixed)
    penalties = np.append(np.full(vectors.shape[1], penalty), 0)[:, None]
    shares = present[:, : shape[1]].mean(axis=0).clip(1 / len(vectors), 0.5)
    curvatures = _USUAL_CURVATURE * np.append(spreads.clip(0), len(vectors))[:, None] * shares
    scales = 1 / np.sqrt(curvatures + penalties)
    if is_exclusive:
        weights = (weights * present).sum(axis=1, keepdims=True)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = flat.reshape(shape) * scales
        logits = np.pad(inputs @ kernel, [(0, 0), (0, fixed)]) + offsets
        if is_exclusive:
            logs = special.log_softmax(logits, axis=1)
            losses, chances = -present * logs, np.exp(logs)
        else:
            losses, chances = np.logaddexp(0, logits) - present * logits, special.expit(logits)
        gradient = inputs.T @ (weights * (chances - present))[:, : shape[1]] + penalties * kernel
        loss = (weights * losses).sum() + (penalties * kernel**2).sum() / 2
        return loss, (gradient * scales).ravel()

    start = np.zeros(shape).ravel()
    solution = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    solved = solution.reshape(shape) * scales
    return (axes @ solved[:-1]).astype(np.float32), solved[-1].astype(np.float32)


def solve_least_squares(
    vectors: np.ndarray, values: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the kernel and the bias of a ridge regression. `values`, `weights`: [rows, 1]."""
    from sklearn.linear_model import Ridge  # slow to import

    ridge = Ridge(penalty).fit(vectors.astype(np.float64), values[:, 0], weights[:, 0])
    return ridge.coef_[:, None].astype(np.float32), np.array([ridge.intercept_], np.float32)
