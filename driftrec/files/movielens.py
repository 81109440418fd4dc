"""The MovieLens editions that can be asked for by name."""

from pathlib import Path

from driftrec.errors import DriftrecError

BASE_URL = "https://files.grouplens.org/datasets/movielens/"

EDITIONS: dict[str, str | None] = {
    "ml-100k": "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
    "ml-1m": "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    "ml-10m": "813c411ccb6122564edfe752e7f80c4dcc5aa25fa94c93622f6877a7ba252862",
    "ml-20m": "96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3",
    "ml-25m": "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
    "ml-32m": "e4a68655d7386b8f95f2f2424b2ff975dfdd15ffd59e0d864a14dca43e99d6ee",
    # GroupLens replaces this one from time to time, so it has no checksum.
    "ml-latest-small": None,
}


def download(name: str) -> Path:
    """The edition's zip in the user's cache, fetched first if it is not there."""
    import pooch  # It brings in requests, which reading a local file does not need.

    url = f"{BASE_URL}{name}.zip"
    way_on = "A local MovieLens zip or folder can be given instead of the name."
    try:
        return Path(pooch.retrieve(url, EDITIONS[name], f"{name}.zip", pooch.os_cache("driftrec")))
    except OSError as error:
        raise DriftrecError(
            f"Could not download {url} ({type(error).__name__}). {way_on}"
        ) from error
    except ValueError as error:
        raise DriftrecError(f"{url} does not have the expected SHA-256. {way_on}") from error


def locate(source: str | Path) -> Path:
    """The path that `source` names, or the download if it names an edition instead."""
    path = Path(source).expanduser()
    name = str(source).lower()
    return download(name) if name in EDITIONS and not path.exists() else path
