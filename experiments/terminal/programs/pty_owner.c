/* As root, screen gives up if it cannot hand a new terminal to the group tty. For other users
 * it carries on. A confined root may not change owners, so this reports that as done. */

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

int chown(const char *path, uid_t user, gid_t group) {
    int failed = fchownat(AT_FDCWD, path, user, group, 0);
    return failed && strncmp(path, "/dev/pts/", 9) == 0 ? 0 : failed;
}
