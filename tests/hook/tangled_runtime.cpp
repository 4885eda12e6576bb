// A C runtime whose functions are also entered just past their start, each in another way. `side_NAME` takes
// that way, and so crashes if the function's first bytes have been replaced by a jump.
#include <cstddef>

namespace {

template <class Char>
Char* copy_string(Char* to, const Char* from) {
  for (size_t i = 0; (to[i] = from[i]) != 0;) ++i;
  return to;
}

}  // namespace

// The tests give each function an empty destination and, where it takes one, an exact count.
extern "C" char* narrow(char* to, const char* from) asm("narrow");
extern "C" wchar_t* wide(wchar_t* to, const wchar_t* from) asm("wide");
char* narrow(char* to, const char* from) { return copy_string(to, from); }
wchar_t* wide(wchar_t* to, const wchar_t* from) { return copy_string(to, from); }

asm(
#ifdef _WIN64
    ".set is_64, 1\n"
#else
    ".set is_64, 0\n"
#endif
    R"(
.macro export name
  .section .drectve
  .ascii " -export:\name"
  .text
  .if is_64
    .globl \name
    \name:
  .else
    .globl _\name
    _\name:
  .endif
.endm

# `head` is the size of the first instruction.
.macro function name, head, body
  .p2align 8, 0xCC
  export \name
  .if \head == 1
    nop
  .else
    .byte 0x0F, 0x1F, 0x00
  .endif
  inside_\name:
  .byte 0x0F, 0x1F, 0x44, 0x00, 0x00
  jmp \body
  .fill 16, 1, 0xCC
.endm

.text
function strcpy, 3, narrow
function wcscpy, 3, wide
function strncpy, 1, narrow
function wcsncpy, 1, wide
function strncat, 3, narrow  # It has no side entry, but see `decoy`.
function strcat, 1, narrow
export side_strcat
  jmp inside_strcat

function wcscat, 1, wide
  .section .drectve
  .ascii " -export:side_wcscat"
  .text
  .if is_64
    .globl side_wcscat
    .set side_wcscat, inside_wcscat
  .else
    .globl _side_wcscat
    .set _side_wcscat, inside_wcscat
  .endif

.p2align 9, 0xCC
.fill 256, 1, 0xCC
export side_strcpy
  xor %eax, %eax
  jz inside_strcpy

export side_wcsncpy
  .if is_64
    jmp *pointer(%rip)
  .else
    jmp *pointer
  .endif

# A jump table as Microsoft's compiler makes it.
export side_wcscpy
  xor %eax, %eax
  .if is_64
    lea __ImageBase(%rip), %r10
    .byte 0x41, 0x8B, 0x84, 0x82  # mov eax, [r10 + 4 * rax + ...]
    .rva from_base
    add %r10, %rax
    jmp *%rax
  .else
    jmp *from_base(, %eax, 4)
  .endif

# And as GCC does.
export side_strncpy
  .if is_64
    lea from_table(%rip), %r10
    movslq 4(%r10), %rax
    add %r10, %rax
    jmp *%rax
  .else
    jmp inside_strncpy
  .endif

.if is_64
  lea decoy(%rip), %rax
.endif

.section .rdata, "dr"
.p2align 3
.if is_64
  decoy: .rva strncat + 1  # Data that only looks like a jump table.
  .long 0
  pointer: .quad inside_wcsncpy
  from_base: .rva inside_wcscpy
  .long 0
  from_table: .long narrow - from_table, inside_strncpy - from_table, 0
.else
  pointer: .long inside_wcsncpy
  from_base: .long inside_wcscpy
.endif
.text
)");
