#include "descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* glibc has a function named fstat only since 2.33. */
static bool describe(int number, struct descriptor *descriptor)
{
    struct stat status;
    if (number <= 0 || syscall(SYS_fstat, number, &status) != 0)
        return false;
    *descriptor = (struct descriptor){number, status.st_dev, status.st_ino};
    return true;
}

bool descriptor_adopt(struct descriptor *descriptor, int number)
{
    if (0 <= number && number <= STDERR_FILENO) { /* a program with a closed stdout would print into it */
        int moved = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close(number);
        number = moved;
    }
    return describe(number, descriptor);
}

bool descriptor_is_ours(const struct descriptor *descriptor)
{
    struct descriptor now;
    return describe(descriptor->number, &now) && now.device == descriptor->device && now.inode == descriptor->inode;
}

void descriptor_close(struct descriptor *descriptor)
{
    if (descriptor_is_ours(descriptor))
        close(descriptor->number);
    descriptor->number = 0;
}

void read_text(const char *path, char *text, size_t size)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, size - 1);
    text[length > 0 ? length : 0] = '\0';
    if (file >= 0)
        close(file);
}
