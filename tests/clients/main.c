/* The client's command line: picks cases by topic or name, and runs them on each rank.
 * Prints `ok TOPIC.CASE` for each one that passes. */
#include "harness.h"

#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>

static const char USAGE[] =
    "usage: client --meet DIRECTORY --rank N [options] TOPIC|TOPIC.CASE...\n"
    "       client --list\n"
    "Start one for each rank, with the same empty directory.\n"
    "  --ranks N        how many there are (2)\n"
    "  --provider NAME  the provider under test (plait)\n"
    "  --auth-key TEXT  give this authorization key to each domain\n"
    "  --brief          fewer rounds, for valgrind and emulators\n"
    "  --seconds N      the time limit for each case (60)\n";

struct test_case {
    char name[128];
    void (*run)(void);
    bool by_name_only;
};

const char *provider = "plait";
static struct test_case cases[512];
static size_t case_count;
static const char *running = "start";
static char activity[160];
static bool brief;

void add_case(const char *file, const char *name, void (*run)(void), bool by_name_only) {
    CHECK(case_count < COUNT(cases));
    const char *slash = strrchr(file, '/');
    const char *topic = slash ? slash + 1 : file;
    struct test_case *added = &cases[case_count++];
    snprintf(added->name, sizeof added->name, "%.*s.%s", (int)strcspn(topic, "."), topic, name);
    added->run = run;
    added->by_name_only = by_name_only;
}

size_t rounds(size_t full) {
    return brief ? full / 50 + 2 : full;
}

void doing(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(activity, sizeof activity, format, arguments);
    va_end(arguments);
}

void fail_at(const char *file, int line, const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "FAILED %s on rank %d at %s:%d: %s [%s]\n", running, rank, file, line, message,
            activity);
    _exit(1);
}

void equal_at(const char *file, int line, const char *what, int64_t got, int64_t wanted) {
    if (got != wanted)
        fail_at(file, line, "%s is %" PRId64 " (%s), not %" PRId64, what, got,
                got < 0 && got > -1000 ? fi_strerror((int)-got) : "a value", wanted);
}

static void out_of_time(int signal_number) {
    (void)signal_number;
    const char *words[] = {"FAILED ", running, ": out of time [", activity, "]\n"};
    for (size_t i = 0; i < COUNT(words); i++)
        if (write(STDERR_FILENO, words[i], strlen(words[i])) < 0)
            break;
    _exit(1);
}

static bool selects(const char *word, const struct test_case *candidate) {
    size_t length = strlen(word);
    if (strncmp(candidate->name, word, length) != 0)
        return false;
    char next = candidate->name[length];
    return next == '\0' || (next == '.' && !candidate->by_name_only);
}

static void run_selected(const char *word, unsigned seconds) {
    bool found = false;
    for (size_t i = 0; i < case_count; i++) {
        if (!selects(word, &cases[i]))
            continue;
        found = true;
        running = cases[i].name;
        doing("%s", "");
        int64_t start = now_ms();
        alarm(seconds);
        cases[i].run();
        doing("closing");
        barrier();
        close_ports();
        free_buffers();
        idle_barrier();
        printf("ok %s (%" PRId64 " ms)\n", running, now_ms() - start);
        fflush(stdout);
    }
    if (!found)
        FAIL("no topic or case is named '%s'; see --list", word);
}

static int number(const char *text) {
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < 0 || value > INT32_MAX)
        FAIL("'%s' is not a count", text);
    return (int)value;
}

int main(int argc, char **argv) {
    static const struct option options[] = {{"meet", required_argument, NULL, 'm'},
                                            {"rank", required_argument, NULL, 'r'},
                                            {"ranks", required_argument, NULL, 'n'},
                                            {"provider", required_argument, NULL, 'p'},
                                            {"auth-key", required_argument, NULL, 'k'},
                                            {"seconds", required_argument, NULL, 's'},
                                            {"brief", no_argument, NULL, 'b'},
                                            {"list", no_argument, NULL, 'l'},
                                            {0}};
    const char *directory = NULL;
    unsigned seconds = 60;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'm':
            directory = optarg;
            break;
        case 'r':
            rank = number(optarg);
            break;
        case 'n':
            ranks = number(optarg);
            break;
        case 'p':
            provider = optarg;
            break;
        case 'k':
            auth_key = optarg;
            break;
        case 's':
            seconds = (unsigned)number(optarg);
            break;
        case 'b':
            brief = true;
            break;
        case 'l':
            for (size_t i = 0; i < case_count; i++)
                printf("%s%s\n", cases[i].name, cases[i].by_name_only ? " (by name only)" : "");
            return 0;
        default:
            fputs(USAGE, stderr);
            return 2;
        }
    }
    if (!directory || optind == argc || ranks < 2 || ranks > MAX_RANKS || rank >= ranks) {
        fputs(USAGE, stderr);
        return 2;
    }
    signal(SIGALRM, out_of_time);
    alarm(seconds);
    meet(directory);
    for (int i = optind; i < argc; i++)
        run_selected(argv[i], seconds);
    return 0;
}
