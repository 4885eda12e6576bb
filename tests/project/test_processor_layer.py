"""Only core/arch knows the processor."""

import re

import pytest
from support import paths

FOLDERS = ("core", "preload", "hookdll", "inject", "injector")
FILES = sorted(
    path.relative_to(paths.SOURCE)
    for folder in FOLDERS
    for path in (paths.SOURCE / folder).rglob("*")
    if path.is_file() and path.name != "CMakeLists.txt"
)

# These are looked for among the parts of names too, in either case: kRbp, REG_RIP, has_rdrand.
WORDS = {
    "a register": r"[re]([a-d]x|[sd]i|[bsi]p)|r([89]|1[0-5])d?|[xyz]mm\d*|eflags|gregs|xstate",
    "an instruction": r"rdtscp?|rdrand\d*|rdseed\d*|cpuid(ex)?|xgetbv|movs[bq]|stos[bq]|endbr\d*|int3|ud2",
    "an extension": r"sse\d*|avx\d*f?|x87",
    "assembly": r"asm|naked",
}
PATTERNS = {
    "an intrinsic": r"intrin\.h|\b_mm\d*_|\b__m(64|128|256|512)|__builtin_(ia32|cpu|prefetch)|YieldProcessor"
    r"|__(read|write)[fg]s|__fastfail|_AddressOfReturnAddress|_BitScan|\btarget\(\"",
    "a register": r"\bREG_(ERR|TRAPNO)\b|%[fg]s\b|\b[fg]s:[\[0]",
    "an opcode": r"\b0[xX]([eE][89bB]|[cC][3cC]|90)\b|\b0[xX][fF]{2}, 0[xX][123]5\b|DetourCopyInstruction",
    "a test of the processor": r"__(x86_64|i386|aarch64)__|\b_M_(X64|AMD64|IX86|ARM64)\b",
    "a machine number": r"AUDIT_ARCH|\bEM_(X86_64|386)\b|MACHINE_(AMD64|I386)|\bR_X86_64|(x86_64|i386)-linux",
    "a page size": r"([%/&~]|align_\w+\(.*,|[Pp]age(_size|Size)? =) *(409[56]|0x1000|4 \* kKiB)\b",
    "a cache line": r"alignas\(64\)",
    "a fence": r"atomic_(signal|thread)_fence|__sync_synchronize|MemoryBarrier|_ReadWriteBarrier",
    "a header of one processor": r"arch/x86/",
}


def findings(line):
    parts = [
        part.lower()
        for part in re.findall(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*[df]?\b|[A-Z]?[a-z]+\d*", line)
    ]
    found = {kind for kind, word in WORDS.items() if any(re.fullmatch(word, part) for part in parts)}
    return found | {kind for kind, pattern in PATTERNS.items() if re.search(pattern, line)}


def findings_in(files):
    return [
        f"{file}:{number}: {kind}: {line.strip()}"
        for file in files
        for number, line in enumerate((paths.SOURCE / file).read_text().splitlines(), 1)
        for kind in findings(line)
    ]


def test_no_other_file_knows_the_processor():
    others = [file for file in FILES if file.parts[:2] != ("core", "arch")]
    assert {file.parts[0] for file in others} == set(FOLDERS)
    assert [file for file in others if file.suffix.lower() in (".s", ".asm")] == []
    found = findings_in(others)
    assert not found, "\n".join(found)


def test_the_layers_interface_names_no_register_or_instruction():
    interface = [file for file in FILES if file.parent.as_posix() == "core/arch"]
    assert interface
    assert [line for line in findings_in(interface) if re.search(": (a register|an [eio])", line)] == []


def test_the_check_finds_each_kind_in_the_layer_itself():
    found = "\n".join(findings_in(file for file in FILES if file.parts[:2] == ("core", "arch")))
    assert [kind for kind in WORDS | PATTERNS if f": {kind}: " not in found] == ["a cache line"]


@pytest.mark.parametrize(
    "line",
    [
        'asm volatile("pause");',
        "__asm__ __volatile__(text);",
        "[[gnu::naked]] long syscall(long, ...);",
        "// The caller's rbp is saved there.",
        "constexpr int kRbp = 6;",
        "return context.Rip;",
        "context.Ecx = 0;",
        "registers[REG_RIP]",
        "register long r10;",
        "bool has_rdrand;",
        "__m128i sum;",
        "_mm_pause();",
        "#include <immintrin.h>",
        "YieldProcessor();",
        "return __rdtsc();",
        "__cpuid(words, 1);",
        "__readgsqword(offset)",
        "// It lies at gs:0x30.",
        "VectorLevel::kAvx2",
        "if (*code == 0xE9) return;",
        "{0xFF, 0x25}",
        "AUDIT_ARCH_X86_64",
        "#ifdef __x86_64__",
        "start % 4096 == 0",
        "align_up(size, 0x1000)",
        "constexpr size_t kPageSize = 4096;",
        "alignas(64) char line[8];",
        "std::atomic_signal_fence(std::memory_order_release);",
        '#include "arch/x86/instruction.h"',
    ],
)
def test_the_check_notices(line):
    assert findings(line)


@pytest.mark.parametrize(
    "line",
    [
        "namespace fs = std::filesystem;",
        "// A description of the response, and its edition.",
        "char buffer[4096];",
        "if ((byte & 0xC0) == 0x80) continue;",
        "RegGetValueW(key, nullptr, name, RRF_RT_REG_SZ)",
        "arch::store_fence();",
    ],
)
def test_the_check_passes(line):
    assert not findings(line)
