//! A child's exit interrupts no file call, and a signal that is meant to interrupt still does.

use super::{each_backend, python};
use crate::harness::Fixture;
use crate::load::count;

/// Each makes `$CALLS` calls beside exiting children, and fails at the first error.
const PROGRAMS: [(&str, &str); 5] = [
    (
        "ruby ruby",
        "(ENV['CALLS'].to_i / 2).times { |n|
           Process.detach(spawn('true')) if n % 20 == 0
           Dir.mkdir('out/d'); Dir.rmdir('out/d') }",
    ),
    (
        "python3 python",
        "import os, signal
signal.signal(signal.SIGCHLD, lambda *_: None)
for n in range(int(os.environ['CALLS']) // 2):
    if n % 20 == 0:
        try: os.waitpid(-1, os.WNOHANG)
        except ChildProcessError: pass
        os.posix_spawn('/bin/true', ['true'], {})
    os.mkdir('out/d'); os.rmdir('out/d')",
    ),
    (
        "perl perl",
        "use POSIX; $SIG{CHLD} = sub { local $!; 1 while waitpid(-1, WNOHANG) > 0 };
         for my $n (1 .. $ENV{CALLS} / 2) {
           POSIX::_exit(0) if $n % 20 == 0 && !fork;
           mkdir 'out/d' or die $!; rmdir 'out/d' or die $! }",
    ),
    (
        "dash dash",
        "n=0; while [ $((n += 2)) -le $CALLS ]; do
           [ $((n % 40)) != 0 ] || { : & }
           echo >out/f && [ -w out/f ] || exit 1
         done",
    ),
    (
        "make -s -j8 -f make",
        "all: $(shell seq $$(($(CALLS) / 40)))\nmake: ;\n\
         %: ; @true $(foreach n,$(shell seq 40),$(file >out/f,$(n)))",
    ),
];

fn run_all(site: &Fixture, calls: usize) {
    site.dir("out");
    // They run at once, and so load the machine for each other.
    let mut script = format!("export CALLS={calls}; ");
    for (index, (command, text)) in PROGRAMS.iter().enumerate() {
        let file = command.rsplit(' ').next().unwrap();
        site.file(format!("{index}/{file}"), text).dir(format!("{index}/out"));
        script += &format!("(cd {index} && {command} && echo done) & ");
    }
    site.confined(&(script + "wait")).succeeded().prints(&"done\n".repeat(PROGRAMS.len()));
}

#[test]
fn exiting_children_interrupt_no_file_call() {
    each_backend(|site| run_all(site, count(2000, 100_000)));
}

#[test]
fn only_the_handler_for_children_restarts_calls() {
    each_backend(|site| {
        let code = "
for number in signal.SIGCHLD, signal.SIGALRM, signal.SIGINT:
    signal.signal(number, lambda *_: None)
    action = ctypes.create_string_buffer(256)
    libc.sigaction(number, None, action)
    print(struct.unpack_from('i', action, 136)[0] & 0x10000000 != 0)";
        python(site, &[], code).succeeded().prints("True\nFalse\nFalse\n");
    });
}

#[test]
fn a_writer_waits_for_a_fifo_without_holding_up_others_and_can_be_interrupted() {
    each_backend(|site| {
        let code = "
os.mkfifo('fifo')
assert fails(os.open, 'fifo', os.O_WRONLY | os.O_NONBLOCK) == 'ENXIO'
def ring(*_): raise TimeoutError(errno.ETIME, '')
signal.signal(signal.SIGALRM, ring)
assert fails(lambda: (signal.setitimer(signal.ITIMER_REAL, 0.2), put('fifo'))) == 'ETIME'
writer = threading.Thread(target=put, args=['fifo', 'through'])
writer.daemon = True
writer.start()
time.sleep(0.1)
put('meanwhile')
print(open('fifo').read())
writer.join()
threading.Timer(0.1, put, ['fifo', 'again']).start()
print(open('fifo').read())";
        python(site, &[], code).succeeded().prints("through\nagain\n");
        assert!(site.has("meanwhile"));
    });
}

#[test]
fn a_signal_to_a_process_with_threads_interrupts_a_waiting_call() {
    each_backend(|site| {
        let code = "
import socket
os.mkfifo('fifo')
threading.Thread(target=lambda: (time.sleep(60), os._exit(1)), daemon=True).start()
def ring(*_): raise TimeoutError(errno.ETIME, '')
signal.signal(signal.SIGALRM, ring)
udp = socket.socket(type=socket.SOCK_DGRAM); udp.bind(('127.0.0.1', 0))
for wait in lambda: put('fifo'), lambda: udp.recvfrom(1):
    print(fails(lambda: (signal.setitimer(signal.ITIMER_REAL, 0.2), wait())))";
        python(site, &[], code).succeeded().prints("ETIME\nETIME\n");
    });
}

#[test]
fn a_signal_interrupts_the_waiting_call_of_only_the_thread_that_takes_it() {
    const PROGRAM: &str = r#"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
void ring(int number) {}
void *spin(void *unused) { for (;;); }
void *wait_often(void *unused) {
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, 0);
    for (int left = 30; left && open("fifo", O_WRONLY) < 0 && errno == EINTR; left--);
    printf("%d\n", errno);
    return 0;
}
int main(void) {
    timer_t timer; pthread_t other; sigset_t all;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ring}, 0);
    mkfifo("fifo", 0600);
    timer_create(CLOCK_MONOTONIC, 0, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 10000000}, {0, 10000000}}, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, 0);
    pthread_create(&other, 0, wait_often, 0);
    pthread_join(other, 0);
    sigemptyset(&all);
    pthread_sigmask(SIG_SETMASK, &all, 0);
    pthread_create(&other, 0, spin, 0);
    wait_often(0);
}"#;
    each_backend(|site| {
        site.file("waits.c", PROGRAM).unconfined("cc -pthread -o waits waits.c").succeeded();
        site.run(&["exec", "--timeout", "2m", "--", "./waits"]).succeeded().prints("4\n4\n");
    });
}
