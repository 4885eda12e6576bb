"""Where tests find what was built and installed. paths.h gives the same to tests in C++."""

from pathlib import Path

PROFILES = ("compat", "fast", "balanced", "strict", "sweep")

SOURCE = Path(__file__).resolve().parents[2]
BUILD = SOURCE / "build"
DIST = SOURCE / "dist"
COMMAND = DIST / "linux/bin/secheap"
LIBRARY = DIST / "linux/lib/libsecheap.so"
WINDOWS_COMMAND = DIST / "windows/secheap.exe"
WINDOWS_PROGRAMS = BUILD / "windows-programs"
WINE = SOURCE / "scripts/wine"


def program(name: str, target: str = "linux") -> Path:
    """A test program of the target `linux`, `win64` or `win32`."""
    return BUILD / target / "bin" / (name if target == "linux" else f"{name}.exe")
