"""A logistic or a linear regression on fixed vectors, solved to the end."""

import numpy as np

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

    inputs = np.pad(vectors.astype(np.float64), [(0, 0), (0, 1)], constant_values=1)
    shape = (inputs.shape[1], present.shape[1] - fixed)
    penalties = np.append(np.full(vectors.shape[1], penalty), 0)[:, None]
    if is_exclusive:
        weights = (weights * present).sum(axis=1, keepdims=True)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = flat.reshape(shape)
        logits = np.pad(inputs @ kernel, [(0, 0), (0, fixed)]) + offsets
        if is_exclusive:
            logs = special.log_softmax(logits, axis=1)
            losses, chances = -present * logs, np.exp(logs)
        else:
            losses, chances = np.logaddexp(0, logits) - present * logits, special.expit(logits)
        gradient = inputs.T @ (weights * (chances - present))[:, : shape[1]] + penalties * kernel
        return (weights * losses).sum() + (penalties * kernel**2).sum() / 2, gradient.ravel()

    start = np.zeros(shape).ravel()
    solution = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    solved = solution.reshape(shape).astype(np.float32)
    return solved[:-1], solved[-1]


def solve_least_squares(
    vectors: np.ndarray, values: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias of a ridge regression. `values` and `weights` are [rows, 1]."""
    inputs = np.pad(vectors.astype(np.float64), [(0, 0), (0, 1)], constant_values=1)
    penalties = np.diag(np.append(np.full(vectors.shape[1], penalty), 0))
    weighted = (weights * inputs).T
    solved = np.linalg.solve(weighted @ inputs + penalties, weighted @ values).astype(np.float32)
    return solved[:-1], solved[-1]
