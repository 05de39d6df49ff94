"""Runs huggingface_hub against HF_ENDPOINT: upload REPO DIR, or copy REPO DIR."""

import shutil
import sys

import huggingface_hub as hub

action, repo, folder = sys.argv[1:]
if action == "upload":
    hub.create_repo(repo, private=True)
    hub.create_repo(repo, exist_ok=True)
    hub.upload_folder(repo_id=repo, folder_path=folder)
    hub.snapshot_download(repo)
else:
    shutil.copytree(hub.snapshot_download(repo), folder, dirs_exist_ok=True)
    cache = hub.scan_cache_dir()
    assert not cache.warnings, cache.warnings
    assert [found.repo_id for found in cache.repos] == [repo]
