"""Stand-ins for the images that a registry would supply, made from Debian's packages and this machine's tools."""

import os
import re
import shutil
import ssl
import tempfile
from pathlib import Path

from shell import BINARIES, ROOT, attempt, run

BASE = "cil-test-base"
PROMETHEUS = "cil-test-prometheus"
RUST = "cil-test-rust"
BUILT = "cil-test-built"
CERTIFICATES = "/usr/local/share/host-certificates.pem"
# Of Debian 12, as in the Dockerfile's default base.
SITE_PACKAGES = "/opt/cil/.venv/lib/python3.11/site-packages"


def exists(image):
    return attempt("docker", "image", "inspect", image).returncode == 0


def build(image, dockerfile, context):
    run("docker", "build", "--network=host", "--tag", image, "--file=-", context, input=dockerfile, timeout=900)


def make_base():
    """A minimal Debian that trusts the certificates that this machine does, for the sake of package mirrors."""
    if exists(BASE):
        return
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "base.tar")
        certificates = f"--customize-hook=upload {ssl.get_default_verify_paths().cafile} {CERTIFICATES}"
        # Like Debian's own images, it leaves apt's caches out of later layers.
        lean = ['Dir::Cache::pkgcache ""', 'Dir::Cache::srcpkgcache ""']
        run("mmdebstrap", "--variant=apt", certificates, *(f"--aptopt={each}" for each in lean), "bookworm", archive)
        variables = [f"--change=ENV {name}={CERTIFICATES}" for name in ("PIP_CERT", "CARGO_HTTP_CAINFO")]
        run("docker", "import", *variables, archive, BASE)


def make_prometheus():
    """Debian's Prometheus, with the paths, the user and the wget of the official image."""
    if exists(PROMETHEUS):
        return
    dockerfile = f"""
        FROM {BASE}
        RUN cd /tmp && apt-get update && apt-get download prometheus busybox \\
            && for package in *.deb; do dpkg -x $package unpacked; done \\
            && mv unpacked/usr/bin/prom* /bin && mv unpacked/bin/busybox /bin/wget \\
            && rm -r /tmp/* /var/lib/apt/lists/* && install -d -o nobody /prometheus
        USER nobody
        WORKDIR /prometheus
        ENTRYPOINT ["/bin/prometheus"]
    """
    with tempfile.TemporaryDirectory() as nothing:
        build(PROMETHEUS, dockerfile, nothing)


def import_folder(image, folder):
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        run("tar", "--create", "--owner=0", "--group=0", "--file", archive.name, "--directory", folder, ".")
        attempt("docker", "rmi", image)
        run("docker", "import", archive.name, image)


def make_rust():
    """This machine's rustup and toolchain, where the official image has them."""
    if exists(RUST):
        return
    toolchain = Path(run("rustc", "--print=sysroot").strip())
    with tempfile.TemporaryDirectory() as folder:
        rustup, programs = Path(folder, "usr/local/rustup"), Path(folder, "usr/local/cargo/bin")
        for part in ("bin", "lib"):
            shutil.copytree(toolchain / part, rustup / "toolchains" / toolchain.name / part, symlinks=True)
        (rustup / "settings.toml").write_text(f'version = "12"\ndefault_toolchain = "{toolchain.name}"\n')
        programs.mkdir(parents=True)
        shutil.copy(shutil.which("rustup"), programs)
        for name in ("cargo", "rustc"):
            (programs / name).symlink_to("rustup")
        import_folder(RUST, folder)


def make_built():
    """What the Dockerfile's `source` stage makes, from this machine's binaries and only the libraries they load."""
    host_packages = (ROOT / ".libtorch").resolve().parent
    with tempfile.TemporaryDirectory() as folder:
        programs, venv = Path(folder, "opt/cil/bin"), Path(folder, "opt/cil/.venv")
        packages = Path(folder + SITE_PACKAGES)
        for each in (programs, venv / "bin", packages):
            each.mkdir(parents=True, exist_ok=True)
        for name in ("cil", "cil-replay"):
            run("strip", BINARIES / name, "-o", programs / name)
        run("patchelf", "--set-rpath", f"{SITE_PACKAGES}/torch/lib", programs / "cil")

        (venv / "pyvenv.cfg").write_text("home = /usr/bin\n")
        (venv / "bin/python").symlink_to("/usr/bin/python3")
        gymnasium = "gymnasium==" + run(ROOT / ".venv/bin/python", "-c", "import gymnasium as g; print(g.__version__)")
        options = ["--no-compile", "--only-binary=:all:", "--python-version=3.11", f"--target={packages}"]
        run(ROOT / ".venv/bin/pip", "install", *options, "pip", gymnasium.strip())
        for found in re.findall(r"=> (/.*) \(", run("ldd", BINARIES / "cil")):
            if (library := Path(os.path.normpath(found))).is_relative_to(host_packages):
                copy = packages / library.relative_to(host_packages)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(library, copy)
        import_folder(BUILT, folder)


def build_arguments(from_source):
    """Makes the images that the Dockerfile starts from, and returns the arguments that name them."""
    if from_source:
        make_rust()
        return {"BASE": BASE, "RUST": RUST, "BUILT": "source"}
    make_built()
    return {"BASE": BASE, "RUST": BASE, "BUILT": BUILT}
