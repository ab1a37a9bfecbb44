"""The progress bar of a long call."""

from tqdm import tqdm


class ProgressBar:
    """Shows the elapsed time, and a bar once there is a total."""

    def __init__(self, label: str) -> None:
        self._bar = tqdm(
            desc=label,
            leave=False,
            miniters=0,
            mininterval=0.5,
            smoothing=0,
            bar_format="{desc}: {elapsed}",
        )

    def show(self, position: int, total: int | None, message: str) -> None:
        """Sets the state, and redraws if that is due."""
        if self._bar.disable:
            return
        if total is not None:
            self._bar.total, self._bar.bar_format = total, None
        self._bar.set_postfix_str(message, refresh=False)
        self._bar.update(position - self._bar.n)

    def close(self) -> None:
        """Clears the line."""
        self._bar.close()
