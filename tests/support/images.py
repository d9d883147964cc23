"""An image that needs no registry."""

import json
import shutil


def use_apptainer(site, mounts):
    """BusyBox and one file, with this machine's libraries and `mounts`. Returns its name."""
    project = site.project
    root = project.folder / "rootfs"
    for name in ("bin", "usr", "tmp", "etc"):
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin/busybox")
    for name, target in {"bin/sh": "busybox", "lib": "usr/lib", "lib64": "usr/lib64"}.items():
        (root / name).symlink_to(target)
    (root / "only-in-the-image").write_text("inside the image\n")
    site.sh("tar", "-C", root, "-cf", "layer.tar", ".", cwd=project.folder)
    layer = site.sh("sha256sum", project.folder / "layer.tar").split()[0]
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{layer}"]}
    project.write(
        "config.json",
        json.dumps({"architecture": "amd64", "os": "linux", "rootfs": rootfs, "config": {}}),
    )
    project.write("manifest.json", json.dumps([{"Config": "config.json", "Layers": ["layer.tar"]}]))
    site.sh(
        "tar", "-cf", "image.tar", "manifest.json", "config.json", "layer.tar", cwd=project.folder
    )
    project.env["APPTAINER_CACHEDIR"] = str(project.folder / "apptainer")
    site.configure(
        container="apptainer",
        container_options=["--no-privs"],  # Root on a test machine may lack a capability.
        image_cache=str(project.folder / "images"),
        images={"example.com/server:1": f"docker-archive://{project.folder}/image.tar"},
        mounts=[f"{path}:ro" for path in ("/usr", *mounts)],
    )
    return "example.com/server:1"
