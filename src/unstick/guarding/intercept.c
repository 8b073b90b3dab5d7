/* Preloaded into every program of a build. In a compiler, however it was called, it runs before main()
   and replaces the process with unstick's launcher. It includes no header, to need nothing but a compiler. */

extern char *getenv(const char *);
extern int unsetenv(const char *);
extern int execv(const char *, char *const *);
extern unsigned long getauxval(unsigned long);
extern unsigned long strlen(const char *);
extern int strcmp(const char *, const char *);
extern int strncmp(const char *, const char *, unsigned long);
extern char *strrchr(const char *, int);
extern const char *gnu_get_libc_version(void) __attribute__((weak));
extern long write(int, const void *, unsigned long);

#define AT_EXECFN 31
#define COUNT(array) ((int)(sizeof array / sizeof *array))

/* unstick defines these lists as it compiles this file. */
static const char *const launcher[] = {LAUNCHER};
static const char *const compilers[] = {COMPILERS};
static const char *const host_compilers[] = {HOST_COMPILERS};
static const char *const suffixes[] = {SUFFIXES};

static int is_version(const char *text) { return *text == '-' && text[1] >= '0' && text[1] <= '9'; }

/* Whether a name is listed, but for a version or a variant: nvcc-12.4 and ptxas-blackwell, not clang-tidy. */
static int is_listed(const char *name, const char *const *listed, int count) {
    for (int i = 0; i < count; i++) {
        unsigned long length = strlen(listed[i]);
        if (strncmp(name, listed[i], length)) continue;
        const char *rest = name + length;
        if (!*rest || is_version(rest) || !strcmp(rest, "-blackwell")) return 1;
    }
    return 0;
}

/* Its name may follow a target's: x86_64-linux-gnu-g++-12. */
static int is_host_compiler(const char *name) {
    for (const char *at = name; *at; at++)
        if ((at == name || at[-1] == '-') && is_listed(at, host_compilers, COUNT(host_compilers))) return 1;
    return 0;
}

static int has_source(char **arguments) {
    for (; *arguments; arguments++) {
        const char *suffix = strrchr(*arguments, '.');
        for (int i = 0; suffix && i < COUNT(suffixes); i++)
            if (!strcmp(suffix, suffixes[i])) return 1;
    }
    return 0;
}

static int has_word(char **arguments, const char *word) {
    while (*arguments && strcmp(*arguments, word)) arguments++;
    return *arguments != 0;
}

__attribute__((constructor)) static void intercept(int argc, char **argv) {
    const char *program = (const char *)getauxval(AT_EXECFN);
    /* Only glibc gives a constructor the arguments. */
    if (!gnu_get_libc_version || !program || argc < 2 || getenv(GUARDED)) return;
    if (getenv(PASS_ONCE)) {
        unsetenv(PASS_ONCE);
        return;
    }

    /* For a script, the kernel has put the interpreter and its option in front. */
    int first = 1;
    for (int i = 1; i < 3 && i < argc && strcmp(argv[0], program); i++)
        if (!strcmp(argv[i], program)) first = i + 1;
    char **arguments = argv + first;

    const char *slash = strrchr(program, '/'), *name = slash ? slash + 1 : program;
    if (!*arguments || has_word(arguments, "--version")) return;
    if (!is_listed(name, compilers, COUNT(compilers)) && !(is_host_compiler(name) && has_source(arguments))) return;

    /* A bare name is a file in this folder, which the launcher would look for on PATH. */
    char path[strlen(program) + 3], *end = path;
    if (!slash) *end++ = '.', *end++ = '/';
    for (const volatile char *from = program; (*end++ = *from); from++) {}

    const char *command[COUNT(launcher) + argc + 1];
    int words = 0;
    for (; words < COUNT(launcher); words++) command[words] = launcher[words];
    command[words++] = path;
    while ((command[words++] = *arguments++)) {}
    execv(command[0], (char *const *)command);

    static const char warning[] = "unstick: cannot start its launcher, so this compile is unguarded\n";
    write(2, warning, sizeof warning - 1);
}
