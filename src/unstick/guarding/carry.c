/* Keeps intercept.c in programs that a build starts with an environment of their own, as SCons, tox and
   `env -i` do. These functions may run between vfork and exec, so they allocate only on the stack. */

extern char **environ;
extern char *getenv(const char *);
extern void *dlsym(void *, const char *);
extern int getsid(int);
extern int atoi(const char *);
extern unsigned long strlen(const char *);
extern int strncmp(const char *, const char *, unsigned long);
extern char *strstr(const char *, const char *);
extern char *stpcpy(char *, const char *);

#define RTLD_NEXT ((void *)-1)
#define COUNT(array) ((int)(sizeof array / sizeof *array))
#define PRELOAD "LD_PRELOAD="

/* unstick defines CARRIED, SESSION and LIBRARY as it compiles this file. */
static const char *const names[] = {CARRIED};
static char *carried[COUNT(names)], copies[1 << 14];
static int session = -1; /* not 0: that is what a container sees of a session led from outside it */

static int (*next_execve)(const char *, char *const *, char *const *);
static int (*next_execvpe)(const char *, char *const *, char *const *);
static int (*next_spawn)(int *, const char *, const void *, const void *, char *const *, char *const *);
static int (*next_spawnp)(int *, const char *, const void *, const void *, char *const *, char *const *);

__attribute__((constructor)) static void remember(void) {
    if (next_execve) return;
    next_execvpe = dlsym(RTLD_NEXT, "execvpe");
    next_spawn = dlsym(RTLD_NEXT, "posix_spawn");
    next_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
    next_execve = dlsym(RTLD_NEXT, "execve");
    if (getenv(SESSION)) session = atoi(getenv(SESSION));
    /* Copied, since a program that sets its title overwrites the originals. */
    char *end = copies;
    for (int i = 0; i < COUNT(names); i++) {
        const char *value = getenv(names[i]);
        if (!value || end + strlen(names[i]) + strlen(value) + 2 > copies + sizeof copies) continue;
        carried[i] = end;
        end = stpcpy(stpcpy(stpcpy(end, names[i]), "="), value) + 1;
    }
}

static const char *value_in(char *const *environment, const char *name) {
    unsigned long length = strlen(name);
    for (; environment && *environment; environment++)
        if (!strncmp(*environment, name, length) && (*environment)[length] == '=') return *environment + length + 1;
    return 0;
}

static int count(char *const *environment) {
    int found = 0;
    while (environment && environment[found]) found++;
    return found;
}

static const char *preloaded(char *const *environment) {
    const char *value = value_in(environment, "LD_PRELOAD");
    return value ? value : "";
}

static char *const *completed(char *const *given, char **whole, char *preload) {
    remember();
    /* A daemon has left the build, and serves others too. */
    if (getsid(0) != session) return given;
    char **end = whole;
    if (!strstr(preloaded(given), LIBRARY)) {
        stpcpy(stpcpy(stpcpy(preload, PRELOAD), preloaded(given)), " " LIBRARY);
        *end++ = preload;
    }
    for (int i = 0, changed = end != whole, entries = count(given); i < entries; i++)
        if (!changed || strncmp(given[i], PRELOAD, sizeof PRELOAD - 1)) *end++ = given[i];
    if (!value_in(given, SESSION))
        for (int i = 0; i < COUNT(names); i++)
            if (carried[i] && !value_in(given, names[i])) *end++ = carried[i];
    *end = 0;
    return whole;
}

#define COMPLETE(given)                                                                                              \
    char *whole[count(given) + COUNT(names) + 2], preload[strlen(preloaded(given)) + sizeof(PRELOAD " " LIBRARY)];   \
    given = completed(given, whole, preload)

int execve(const char *path, char *const *argv, char *const *environment) {
    COMPLETE(environment);
    return next_execve(path, argv, environment);
}

int execvpe(const char *file, char *const *argv, char *const *environment) {
    COMPLETE(environment);
    return next_execvpe(file, argv, environment);
}

int execv(const char *path, char *const *argv) { return execve(path, argv, environ); }

int execvp(const char *file, char *const *argv) { return execvpe(file, argv, environ); }

int posix_spawn(int *pid, const char *path, const void *actions, const void *attributes, char *const *argv,
                char *const *environment) {
    COMPLETE(environment);
    return next_spawn(pid, path, actions, attributes, argv, environment);
}

int posix_spawnp(int *pid, const char *file, const void *actions, const void *attributes, char *const *argv,
                 char *const *environment) {
    COMPLETE(environment);
    return next_spawnp(pid, file, actions, attributes, argv, environment);
}
