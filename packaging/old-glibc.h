// Included first in the tarball's build. It has what Roced uses of the kernel, and glibc 2.28's headers do not name.
#pragma once

#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#define MREMAP_DONTUNMAP 4
#define F_SEAL_FUTURE_WRITE 0x0010
#define SYS_close_range 436
#define UDP_SEGMENT 103
#define UDP_GRO 104
#define IPV6_MULTICAST_ALL 29
