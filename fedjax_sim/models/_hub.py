"""Getting a backbone's weights from the Hugging Face hub, through the hub's own client and cache."""

from pathlib import Path

from fedjax_sim._errors import InputError, import_extra

_FILE = "model.safetensors"


def published_weights(backbone: str) -> Path:
    """The cached file, downloaded first if it is absent. The client resumes, and lets one process fetch at a time."""
    hub = import_extra("huggingface_hub", "transfer")
    if isinstance(cached := hub.try_to_load_from_cache(backbone, _FILE), str):
        return Path(cached)
    from fedjax_sim.data import http

    url = hub.hf_hub_url(backbone, _FILE)

    def attempt() -> Path:
        # Asked first because it fails at once, where a newer client's download would repeat even a hopeless request.
        hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT, user_agent=http.USER_AGENT)
        return Path(hub.hf_hub_download(backbone, _FILE, user_agent=http.USER_AGENT))

    try:
        return http.retrying(attempt)
    except http.DownloadError as error:
        raise InputError(
            f"could not download {backbone}: {error}. Fetch {url} and set model.weights to its path"
        ) from error
