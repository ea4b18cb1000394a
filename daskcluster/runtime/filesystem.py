"""fsspec file systems for paths and URLs, with options that tasks can carry to the workers."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import fsspec
import fsspec.config

from daskcluster._optional import require_extra
from daskcluster.errors import StorageError
from daskcluster.runtime.credentials import StorageOptions

_S3_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_PROFILE",
)
_S3_LIBRARIES = {"botocore", "aiobotocore", "aiohttp"}

_credential_indices: dict[tuple[str | None, ...], int] = {}


def get_filesystem(url: str, options: StorageOptions | None = None) -> tuple[Any, str]:
    """Return the file system of `url` and the path within it.

    A local path is made absolute, with `~` expanded. It is not parsed by fsspec, so it may contain
    special syntax such as `::`. `options` apply only to a URL.
    """
    if "://" not in url:
        return fsspec.filesystem("file"), os.path.abspath(os.path.expanduser(url))
    fs, path = fsspec.core.url_to_fs(url, **resolve_storage_options(url, options))
    return fs, path


def resolve_storage_options(url: str, user_options: dict[str, Any] | None = None) -> StorageOptions:
    """Return `user_options` and, for S3, this process's endpoint and retry policy.

    Credentials from the environment are never added: each process resolves its own.
    """
    if not url.startswith(("s3://", "s3a://")):
        return StorageOptions(user_options or {})
    with require_extra("s3"):
        import s3fs  # noqa: F401

    configured_options = fsspec.config.conf.get("s3", {})
    # A cached listing would hide what another process has written or removed.
    options = StorageOptions({"use_listings_cache": False, **(user_options or {})})
    effective_options = configured_options | options
    client_config: dict[str, Any] = {"user_agent_extra": _make_user_agent()}
    if "AWS_RETRY_MODE" not in os.environ:  # The standard mode retries for under a second.
        client_config["retries"] = {"mode": "legacy"}
    options["config_kwargs"] = client_config | effective_options.get("config_kwargs", {})
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    endpoint = effective_options.get("endpoint_url", endpoint)
    if endpoint and "endpoint_url" not in effective_options.get("client_kwargs", {}):
        options["endpoint_url"] = endpoint
    return options


def _make_user_agent() -> str:
    """Return a user agent suffix that changes with the credentials in the environment.

    s3fs caches its clients by their options, and a client keeps the credentials that it resolved
    first. With this option, credentials that change during the process get a new client.
    """
    credentials = tuple(map(os.environ.get, _S3_CREDENTIAL_VARIABLES))
    index = _credential_indices.setdefault(credentials, len(_credential_indices))
    return f"daskcluster client/{index}"


@contextlib.contextmanager
def translate_storage_errors(url: object) -> Iterator[None]:
    """Convert an error of the S3 client, raised after its retries, to a `StorageError` for `url`.

    `FileNotFoundError` and errors from other libraries propagate unchanged.
    """
    try:
        yield
    except Exception as error:
        is_s3_error = _is_from_s3_library(error) or _is_from_s3_library(error.__cause__)
        if not is_s3_error or isinstance(error, FileNotFoundError | StorageError):
            raise
        raise StorageError(
            f"{url} cannot be reached: {error}. Check the server, and the credentials and endpoint "
            "in storage_options or the AWS_* variables."
        ) from None


def _is_from_s3_library(error: BaseException | None) -> bool:
    return type(error).__module__.partition(".")[0] in _S3_LIBRARIES
