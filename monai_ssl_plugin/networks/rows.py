"""Working on some rows of a batch only, in a way that ``torch.export`` and TorchScript can follow."""

import torch


def chosen_rows(wanted: torch.Tensor) -> torch.Tensor:
    """The positions of the true values. An exported graph can't skip an empty batch, so it adds row 0 if need be."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a block with this test alone)
        if torch.compiler.is_exporting():
            is_first = torch.arange(wanted.shape[0], device=wanted.device) == 0
            rows = (wanted | (is_first & ~wanted.any())).nonzero()[:, 0]
            torch._check(rows.shape[0] > 0)
            return rows
    return wanted.nonzero()[:, 0]


def put_rows(values: torch.Tensor, rows: torch.Tensor, count: int) -> torch.Tensor:
    """The results for ``chosen_rows`` in their places among ``count`` rows. The others are finite, and mean nothing."""
    whole = values.new_zeros([count] + list(values.shape[1:]))  # noqa: RUF005 (TorchScript has no unpacking)
    whole[rows] = values
    return whole
