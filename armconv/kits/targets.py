"""The machines that a kit can be built for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """`triple` is in Zig's notation, with the oldest C library or system that will do. `needs` says that for people.

    Paths are from the top of a kit. `origin` is what the loader calls a program's own folder, if it can be told.
    """

    triple: str
    needs: str
    library: str = "lib/libarmconv.so"
    import_library: str | None = None
    origin: str | None = "$ORIGIN"
    program_suffix: str = ""
    cpu: str = "baseline"

    @property
    def may_compute_in_float16(self) -> bool:
        return self.triple.startswith("aarch64")


TARGETS = {
    "aarch64-linux": Target("aarch64-linux-gnu.2.17", "64-bit Arm Linux with glibc 2.17 or later"),
    "aarch64-linux-musl": Target("aarch64-linux-musl", "64-bit Arm Linux with musl"),
    "armv7-linux": Target(
        "arm-linux-gnueabihf.2.17",
        "32-bit Arm Linux on armv7, with glibc 2.17 or later",
        cpu="generic+v7a+vfp3d16+thumb2-d32-neon",  # Zig's baseline has NEON, which only the kernels may rely on.
    ),
    "x86_64-linux": Target("x86_64-linux-gnu.2.17", "x86-64 Linux with glibc 2.17 or later"),
    "aarch64-macos": Target(
        "aarch64-macos.11.0", "macOS 11 or later on Apple silicon", "lib/libarmconv.dylib", origin="@loader_path"
    ),
    "x86_64-windows": Target(
        "x86_64-windows-gnu",
        "x86-64 Windows 10 or later",
        "bin/libarmconv.dll",
        import_library="lib/libarmconv.dll.a",
        origin=None,
        program_suffix=".exe",
    ),
}
