/* With LD_PRELOAD, a process's UDP is late and lossy, as over a network. The file that BAD_LINK names holds three doubles,
 * which a test may change at any time: the one-way delay in seconds, and the share of Ethernet packets lost on the way in
 * and on the way out. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { DELAY_S, LOSS_IN, LOSS_OUT, PACKET_BYTES = 1472 };
typedef struct { struct timespec sent; int socket; struct sockaddr_in to; size_t size; char data[]; } Datagram;
static volatile double *network;
static int queue[2];

/* A datagram is lost with any of its packets. */
static int lost(size_t size, int way) {
    for (size_t at = 0; at < size; at += PACKET_BYTES)
        if (random() < network[way] * ((double)RAND_MAX + 1)) return 1;
    return 0;
}

static void wait_after(struct timespec time) {
    long ns = time.tv_nsec + (long)(network[DELAY_S] * 1e9);
    time.tv_sec += ns / 1000000000, time.tv_nsec = ns % 1000000000;
    clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &time, NULL);
}

static void *deliver(void *unused) {
    for (Datagram *d; read(queue[0], &d, sizeof d) == sizeof d; free(d)) {
        wait_after(d->sent);
        syscall(SYS_sendto, d->socket, d->data, d->size, 0, &d->to, sizeof d->to);
    }
    return unused;
}

__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    network = mmap(NULL, 3 * sizeof(double), PROT_READ, MAP_SHARED, open(getenv("BAD_LINK"), O_RDONLY), 0);
    if (pipe2(queue, O_CLOEXEC) || pthread_create(&thread, NULL, deliver, NULL)) abort();
}

ssize_t sendto(int socket, const void *data, size_t size, int flags, const struct sockaddr *to, socklen_t length) {
    if (!to || to->sa_family != AF_INET) return syscall(SYS_sendto, socket, data, size, flags, to, length);
    if (lost(size, LOSS_OUT)) return size;
    Datagram *d = malloc(sizeof *d + size);
    *d = (Datagram){.socket = socket, .to = *(struct sockaddr_in *)to, .size = size};
    clock_gettime(CLOCK_REALTIME, &d->sent);
    memcpy(d->data, data, size);
    return write(queue[1], &d, sizeof d) < 0 ? -1 : (ssize_t)size;
}

/* The kernel holds what comes meanwhile, and knows when each came, so the delays do not add up. */
ssize_t recvfrom(int socket, void *data, size_t size, int flags, struct sockaddr *from, socklen_t *length) {
    int room = 4 << 20;
    setsockopt(socket, SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
    for (struct timespec came;;) {
        ssize_t got = syscall(SYS_recvfrom, socket, data, size, flags, from, length);
        if (got <= 0 || !from || from->sa_family != AF_INET) return got;
        if (lost(got, LOSS_IN)) continue;
        if (!ioctl(socket, SIOCGSTAMPNS, &came)) wait_after(came);
        return got;
    }
}
