"""Run the tests on a core built with the address and undefined-behaviour sanitizers (g++, Linux).

Arguments go to pytest. FACTORKIT_BACKEND names the instruction set; the default is the best here.
"""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

from factorkit._kernels.dispatch import runnable_variants

CHECKOUT = Path(__file__).resolve().parent.parent


def output(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


variant = os.environ.get("FACTORKIT_BACKEND") or runnable_variants()[-1]
build = CHECKOUT / "build" / f"sanitize-{variant}"
packages = build / "packages"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
shutil.rmtree(packages, ignore_errors=True)
shutil.copytree(CHECKOUT / "python", packages, ignore=shutil.ignore_patterns("*.so"))
options = [
    "-DCMAKE_CXX_COMPILER=g++",
    "-DFACTORKIT_SANITIZE=ON",
    f"-DFACTORKIT_VARIANTS={variant}",
    f"-DPython_EXECUTABLE={sys.executable}",
]
subprocess.run(["cmake", "-G", "Ninja", "-S", CHECKOUT, "-B", build, *options], check=True)
subprocess.run(["cmake", "--build", build], check=True)
subprocess.run(["cmake", "--install", build, "--prefix", packages], check=True)

# Python is not built with the sanitizer, so its runtime has to be loaded first, and C++'s with it.
runtimes = [output("g++", f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
environment = os.environ | {
    "LD_PRELOAD": ":".join(runtimes),
    "ASAN_OPTIONS": "detect_leaks=0",  # the interpreter never frees its modules
    "FACTORKIT_BACKEND": variant,
    "PYTHONPATH": os.pathsep.join(
        [str(packages), str(CHECKOUT / "tools"), *site.getsitepackages()]
    ),
}
# An empty environment keeps an editable install from taking the place of the sanitized copy.
venv.create(build / "venv", symlinks=True)
launch = (
    "import sys, pytest, factorkit;"
    f"assert factorkit.__file__.startswith({str(packages)!r});"
    "sys.exit(pytest.main(sys.argv[1:]))"
)
arguments = ["--capture=sys", "-p", "kernel_coverage", "-m", "not spawns", *sys.argv[1:]]
command = [build / "venv" / "bin" / "python", "-c", launch, *arguments]
sys.exit(subprocess.run(command, cwd=CHECKOUT, env=environment).returncode)
