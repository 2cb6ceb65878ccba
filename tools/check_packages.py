"""Install factorkit each way that users do, outside the checkout, and run the main job.

python tools/check_packages.py [sdist] [wheel] [git] [no-compiler] [broken-cpp]
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
SHIPPED = {"py.typed", "__init__.pyi", "page.html", "page.tex", "LICENSE", "NOTICE"}
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONPATH", "FACTORKIT_BACKEND")
}


def run(*command: object, cwd: Path, **variables: str) -> None:
    subprocess.run(
        [str(word) for word in command], cwd=cwd, env=ENVIRONMENT | variables, check=True
    )


def build_sdist(scratch: Path) -> Path:
    run(sys.executable, "-m", "build", "--quiet", "--sdist", "-o", scratch, CHECKOUT, cwd=scratch)
    return next(scratch.glob("*.tar.gz"))


def install_and_run(scratch: Path, package: object, backend: str, **variables: str) -> None:
    run(sys.executable, "-m", "venv", "venv", cwd=scratch)
    python = scratch / "venv" / "bin" / "python"
    run(
        python, "-m", "pip", "install", "--quiet", "--no-compile", package, cwd=scratch, **variables
    )
    run(python, shutil.copy(CHECKOUT / "tools" / "main_job.py", scratch), backend, cwd=scratch)
    run(python.with_name("factorkit"), "--version", cwd=scratch)


def check_sdist(scratch: Path) -> None:
    install_and_run(scratch, build_sdist(scratch), "native")


def check_wheel(scratch: Path) -> None:
    run(sys.executable, "-m", "build", "--quiet", "-o", scratch, CHECKOUT, cwd=scratch)
    tools = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run("auditwheel", "repair", next(scratch.glob("*.whl")), cwd=scratch, PATH=tools)
    wheel = next(scratch.glob("wheelhouse/*.whl"))
    names = {Path(name).name for name in zipfile.ZipFile(wheel).namelist()}
    if absent := SHIPPED - names:
        sys.exit(f"The wheel lacks {absent}.")
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB")
    install_and_run(scratch, wheel, "native")


def check_git(scratch: Path) -> None:
    install_and_run(scratch, f"git+{CHECKOUT.as_uri()}", "native")


def check_without_compiler(scratch: Path) -> None:
    """The install sees an empty PATH, and CMake is kept from looking in the system's folders."""
    (scratch / "bin").mkdir()
    hidden = "-DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF"
    install_and_run(scratch, CHECKOUT, "numba", PATH=str(scratch / "bin"), CMAKE_ARGS=hidden)


def check_broken_cpp(scratch: Path) -> None:
    with tarfile.open(build_sdist(scratch)) as archive:
        archive.extractall(scratch / "source", filter="data")
    source = next((scratch / "source").iterdir())
    (source / "cpp" / "cpu.cpp").write_text("#error broken on purpose\n")
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", str(source)]
    done = subprocess.run(command, cwd=scratch, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode == 0 or "broken on purpose" not in done.stdout + done.stderr:
        sys.exit("Broken C++ did not fail the build with the compiler's message.")


CHECKS = {
    "sdist": check_sdist,
    "wheel": check_wheel,
    "git": check_git,
    "no-compiler": check_without_compiler,
    "broken-cpp": check_broken_cpp,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        with tempfile.TemporaryDirectory() as folder:
            CHECKS[name](Path(folder))
        print(f"{name}: ok", flush=True)
