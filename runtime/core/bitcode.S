// Embeds the bitcode files that CMakeLists.txt lists in NAMES, with a table of each one's name, start
// and length. A row of zeros ends it.
.section .data.rel.ro, "aw"
.balign 8
.globl tracefuse_bitcode
.hidden tracefuse_bitcode
tracefuse_bitcode:
.irp name, NAMES
  .quad 1f, 2f, 3f - 2f
  .pushsection .rodata
1:
  .asciz "\name"
  .balign 8
2:
  .incbin "\name\().bc"
3:
  .popsection
.endr
.quad 0, 0, 0

.section .note.GNU-stack, "", %progbits
