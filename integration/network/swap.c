// swap ROUNDS DECOY_PORT DECOY_PATH: one thread swaps an address and a descriptor, while another
// connects and sends. The decoys are the test's listeners. Prints how often its own were reached.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

union address {
    struct sockaddr any;
    struct sockaddr_in in;
    struct sockaddr_un un;
};

enum { OWN_TCP, OWN_UNIX, DECOY_TCP, DECOY_UDP, DECOY_STREAM, DECOY_DATAGRAM, NOWHERE, ADDRESSES };
enum { SWAPPED = 40, WATCHED = 1000, SOCKETS = 6 };

static union address addresses[ADDRESSES], shared;
static volatile int sockets[SOCKETS];

static void *swap(void *unused) {
    for (unsigned seed = 1;;) {
        shared = addresses[rand_r(&seed) % ADDRESSES];
        dup2(sockets[rand_r(&seed) % SOCKETS], rand_r(&seed) % 2 ? SWAPPED : WATCHED);
    }
    return unused;
}

static int serve(union address *at) {
    socklen_t length = at->any.sa_family == AF_INET ? sizeof at->in : sizeof at->un;
    int server = socket(at->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (bind(server, &at->any, length) || listen(server, 64) || getsockname(server, &at->any, &length))
        exit(2);
    return server;
}

int main(int count, char **words) {
    for (int each = 0; each < NOWHERE; each++) {
        if (each == OWN_TCP || each == DECOY_TCP || each == DECOY_UDP) {
            int port = each == OWN_TCP ? 0 : atoi(words[2]);
            addresses[each].in = (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
        } else {
            addresses[each].un.sun_family = AF_UNIX;
            snprintf(addresses[each].un.sun_path, 100, "%s%d", each == OWN_UNIX ? "own" : words[3], each);
        }
    }
    unlink(addresses[OWN_UNIX].un.sun_path);
    int servers[] = {serve(&addresses[OWN_TCP]), serve(&addresses[OWN_UNIX])}, reached = 0;
    pthread_t swapper;
    pthread_create(&swapper, NULL, swap, NULL);
    struct iovec data = {"x", 1};
    struct mmsghdr message = {{&shared, sizeof shared.un, &data, 1}};
    for (int round = 0; round < atoi(words[1]); round++) {
        int pair[2], old[SOCKETS], flags = MSG_DONTWAIT | MSG_NOSIGNAL;
        memcpy(old, (int *)sockets, sizeof old);
        for (int each = 0; each < 4; each++)
            sockets[each] = socket(each & 1 ? AF_UNIX : AF_INET, (each & 2 ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK, 0);
        socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair);
        sockets[4] = pair[0], sockets[5] = socket(AF_NETLINK, SOCK_RAW, 0);
        close(pair[1]);
        // On a busy machine the other thread may hardly run.
        shared = addresses[round % ADDRESSES];
        for (int each = 0; round && each < SOCKETS; each++) close(old[each]);
        for (int each = 0; each < SOCKETS + 2; each++) {
            int fd = each < SOCKETS ? sockets[each] : each == SOCKETS ? SWAPPED : WATCHED;
            sendto(fd, "x", 1, flags | (round % 4 ? 0 : MSG_FASTOPEN), &shared.any, sizeof shared.un);
            sendmsg(fd, &message.msg_hdr, flags | (round % 4 == 1 ? MSG_FASTOPEN : 0));
            sendmmsg(fd, &message, 1, flags | (round % 4 == 2 ? MSG_FASTOPEN : 0));
            for (int again = 0; again < 3; again++) connect(fd, &shared.any, sizeof shared.un);
            send(fd, "x", 1, flags);
        }
        for (int each = 0; each < 2; each++)
            for (int client; (client = accept(servers[each], NULL, NULL)) >= 0; close(client)) reached++;
    }
    printf("%d\n", reached);
    return count != 4;
}
