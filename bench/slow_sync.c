/* Preloaded into a server, this adds 5 ms to every sync, as a cloud disk does. */

#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
    usleep(5000);
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    usleep(5000);
    return syscall(SYS_fdatasync, file);
}
