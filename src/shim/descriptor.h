/* File descriptors in a process that is not ours. The program may close one and reuse its number. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct descriptor {
    int number; /* 0 if there is none */
    dev_t device;
    ino_t inode;
};

/* Takes over `number`, which may be the -1 of a failed call. */
bool descriptor_adopt(struct descriptor *descriptor, int number);
bool descriptor_is_ours(const struct descriptor *descriptor);
void descriptor_close(struct descriptor *descriptor);

/* The start of a small file, as a string; empty if it cannot be read. */
void read_text(const char *path, char *text, size_t size);
