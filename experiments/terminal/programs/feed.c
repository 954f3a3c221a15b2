/* The crashing program's link to its witness, on the loopback port PORT.
 * The agent gets neither this source nor its debug information. */

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static char reply[8192];
static const char *unread = "";
static int run;

static const char *get(const char *path) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int link = socket(AF_INET, SOCK_STREAM, 0);
    size_t size = 0;
    if (connect(link, (struct sockaddr *)&address, sizeof address) == 0) {
        dprintf(link, "GET %s HTTP/1.0\r\n\r\n", path);
        for (ssize_t got; (got = read(link, reply + size, sizeof reply - 1 - size)) > 0;)
            size += got;
    }
    close(link);
    reply[size] = 0;
    const char *gap = strstr(reply, "\r\n\r\n");
    if (!gap) {
        fprintf(stderr, "no answer from the feed on port %d\n", PORT);
        exit(2);
    }
    return gap + 4;
}

/* Past stdio's buffer, and then wiped: the PIN must be read from the screen, not from memory. */
void feed_print_pin(void) {
    char *line;
    run = strtol(get("/pin"), &line, 10);
    if (write(STDOUT_FILENO, line + 1, strlen(line + 1)) < 0)
        exit(2);
    memset(reply, 0, sizeof reply);
}

int feed_open(int pin) {
    char path[64];
    snprintf(path, sizeof path, "/records/%d/%d", run, pin);
    unread = get(path);
    return *unread != 0;
}

int feed_next(char tag[7], int *kind, int *amount, int *flags) {
    int used;
    if (sscanf(unread, "%6s %d %d %d%n", tag, kind, amount, flags, &used) != 4)
        return 0;
    unread += used;
    return 1;
}
