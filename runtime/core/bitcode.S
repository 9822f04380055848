// Embeds this folder's bitcode, once for each architecture that libraries can be compiled for.
.section .rodata
.irp arch, x86_64, aarch64
  .balign 8
  .globl tracefuse_bitcode_\arch, tracefuse_bitcode_\arch\()_end
  .hidden tracefuse_bitcode_\arch, tracefuse_bitcode_\arch\()_end
tracefuse_bitcode_\arch:
  .incbin "\arch\().bc"
tracefuse_bitcode_\arch\()_end:
.endr

.section .note.GNU-stack, "", %progbits
