/* Writes down each build that a program asks of OpenCL or NVRTC, before it starts. builds/library_calls.py reads
   the files: pairs of a key and a value, each ended by a zero byte. It is preloaded, and it is also a layer of the
   OpenCL loader, which sees programs that open the loader themselves. */

typedef unsigned long size;
extern char **environ;
extern char *getenv(const char *), *getcwd(char *, size), *strstr(const char *, const char *);
extern void *malloc(size), free(void *), *dlsym(void *, const char *), *dlopen(const char *, int);
extern int open(const char *, int, ...), close(int), rename(const char *, const char *), getpid(void);
extern int dprintf(int, const char *, ...), snprintf(char *, size, const char *, ...), clock_gettime(int, long *);
extern int dladdr(const void *, const char **), dl_iterate_phdr(int (*)(const char **, size, void *), void *);

enum { WRITE = 01, CREATE = 0100, TRUNCATE = 01000, APPEND = 02000, CLOSE_ON_EXEC = 02000000, LOADED_ONLY = 5 };
enum { MONOTONIC = 1, PROCESS_CPU = 2, LONGEST_PATH = 4200 };
enum { DEVICE_TYPE = 0x1000, DEVICE_NAME = 0x102b, GPU = 4, DEVICES = 0x1163, SOURCE = 0x1164, BINARY_SIZES = 0x1165 };
/* Places in the loader's table of functions. */
enum { DEVICE_INFO = 3, BUILD = 30, PROGRAM_INFO = 32, COMPILE = 98, MOST_ENTRIES = 256 };

typedef int Query(void *, unsigned, size, void *, size *);
typedef int Build(void *, unsigned, void **, const char *, void *, void *);
typedef int Compile(void *, unsigned, void **, const char *, unsigned, void **, const char **, void *, void *);

/* The file of one call. unstick defines LIBRARY_CALLS, DEFERRED and GUARDED as it compiles this. */
typedef struct {
    int file;
    char path[LONGEST_PATH];
} Note;

static int open_note(Note *note, const void *program, int flags) {
    const char *folder = getenv(LIBRARY_CALLS);
    if (!folder || getenv(GUARDED)) return 0;
    snprintf(note->path, sizeof note->path, "%s/%d-%p", folder, getpid(), program);
    return (note->file = open(note->path, WRITE | CLOSE_ON_EXEC | flags, 0600)) >= 0;
}

static void put(Note *note, const char *key, const char *value) {
    dprintf(note->file, "%s%c%s%c", key, 0, value ? value : "", 0);
}

static void put_clocks(Note *note, const char *key) {
    long now[2], cpu[2];
    clock_gettime(MONOTONIC, now), clock_gettime(PROCESS_CPU, cpu);
    dprintf(note->file, "%s%c%ld.%09ld %ld.%09ld%c", key, 0, now[0], now[1], cpu[0], cpu[1], 0);
}

/* The file gets the name that unstick looks for once it is whole. */
static void start(Note *note) {
    static unsigned count;
    char text[LONGEST_PATH + 32];
    put(note, "directory", getcwd(text, sizeof text));
    for (char **variable = environ; variable && *variable; variable++) put(note, "variable", *variable);
    put_clocks(note, "started");
    snprintf(text, sizeof text, "%s-%u.call", note->path, __sync_fetch_and_add(&count, 1));
    rename(note->path, text);
}

static int end(Note *note, int status) {
    put(note, "failed", status ? "1" : "0");
    put_clocks(note, "ended");
    close(note->file);
    return status;
}

static int look_in(const char **object, size length, void *wanted) {
    const char **search = wanted; /* a part of the library's name, and then the whole of it */
    return object[1] && strstr(object[1], search[0]) && (search[1] = object[1]);
}

static void *in_object(const char *path, const char *name, void *own) {
    void *handle = path && *path ? dlopen(path, LOADED_ONLY) : 0, *found = handle ? dlsym(handle, name) : 0;
    return found == own ? 0 : found;
}

/* The function that the caller would have reached. A plug-in's libraries are not in the global scope. */
static void *real(const char *library, const char *name, void *own, const void *caller) {
    const char *origin[4] = {0}, *search[2] = {library, 0};
    void *found = dladdr(caller, origin) ? in_object(origin[0], name, own) : 0;
    if (found || (found = dlsym((void *)-1, name))) return found;
    dl_iterate_phdr(look_in, search);
    return in_object(search[1], name, own);
}
#define REAL(library, name) real(library, #name, (void *)name, __builtin_return_address(0))

int nvrtcCreateProgram(void **program, const char *source, const char *name, int count, const char **headers,
                       const char **names) {
    __typeof__(nvrtcCreateProgram) *next = REAL("libnvrtc.", nvrtcCreateProgram);
    int status = next ? next(program, source, name, count, headers, names) : 2;
    Note note;
    if (status || !open_note(&note, *program, CREATE | TRUNCATE)) return status;
    const char *origin[4] = {0};
    dladdr((void *)next, origin);
    put(&note, "compiler", "nvrtc"), put(&note, "library", origin[0]);
    put(&note, "name", name), put(&note, "source", source);
    for (int i = 0; i < count; i++) put(&note, "header name", names[i]), put(&note, "header", headers[i]);
    close(note.file);
    return status;
}

int nvrtcAddNameExpression(void *program, const char *expression) {
    __typeof__(nvrtcAddNameExpression) *next = REAL("libnvrtc.", nvrtcAddNameExpression);
    Note note;
    if (open_note(&note, program, APPEND)) put(&note, "expression", expression), close(note.file);
    return next(program, expression);
}

int nvrtcCompileProgram(void *program, int count, const char **options) {
    __typeof__(nvrtcCompileProgram) *next = REAL("libnvrtc.", nvrtcCompileProgram);
    Note note;
    if (!open_note(&note, program, APPEND)) return next(program, count, options);
    for (int i = 0; options && i < count; i++) put(&note, "option", options[i]);
    start(&note);
    return end(&note, next(program, count, options));
}

/* An object of a driver starts with that driver's table of functions. The caller frees the answer. */
static void *ask(void *object, int entry, unsigned what, size *length) {
    Query *query = (*(Query ***)object)[entry];
    char *answer = query(object, what, 0, 0, length) ? 0 : malloc(*length + 1);
    if (!answer || query(object, what, *length, answer, 0)) return free(answer), *length = 0, (void *)0;
    answer[*length] = 0;
    return answer;
}

static void put_answer(Note *note, const char *key, void *object, int entry, unsigned what) {
    size length;
    char *answer = ask(object, entry, what, &length);
    put(note, key, answer);
    free(answer);
}

static int open_opencl_note(Note *note, void *program, unsigned count, void **devices, const char *options) {
    if (!program || !open_note(note, program, CREATE | TRUNCATE)) return 0;
    put(note, "compiler", "opencl"), put(note, "options", options);
    put_answer(note, "source", program, PROGRAM_INFO, SOURCE);
    size length = count * sizeof *devices, unused;
    void **all = devices ? 0 : ask(program, PROGRAM_INFO, DEVICES, &length), **listed = devices ? devices : all;
    for (size i = 0; i < length / sizeof *listed && listed[i]; i++) {
        size *type = ask(listed[i], DEVICE_INFO, DEVICE_TYPE, &unused);
        put_answer(note, type && *type & GPU ? "gpu" : "device", listed[i], DEVICE_INFO, DEVICE_NAME);
        free(type);
    }
    free(all);
    return 1;
}

static int build(Build *next, void *program, unsigned count, void **devices, const char *options, void *notify,
                 void *data) {
    Note note;
    if (!open_opencl_note(&note, program, count, devices, options))
        return next(program, count, devices, options, notify, data);
    start(&note);
    int status = next(program, count, devices, options, notify, data);
    /* Asking for the binary makes a driver generate now, under the limit, the code that it would put off. */
    size length;
    if (!status && !notify && getenv(DEFERRED)) free(ask(program, PROGRAM_INFO, BINARY_SIZES, &length));
    return end(&note, status);
}

static int compile(Compile *next, void *program, unsigned count, void **devices, const char *options,
                   unsigned included, void **headers, const char **names, void *notify, void *data) {
    Note note;
    int noted = open_opencl_note(&note, program, count, devices, options);
    for (unsigned i = 0; noted && headers && names && i < included && headers[i]; i++)
        put(&note, "header name", names[i]), put_answer(&note, "header", headers[i], PROGRAM_INFO, SOURCE);
    if (noted) start(&note);
    int status = next(program, count, devices, options, included, headers, names, notify, data);
    return noted ? end(&note, status) : status;
}

/* Set where the loader has taken this library as a layer; the preloaded functions then only pass the call on. */
static Build *next_build;
static Compile *next_compile;

int clBuildProgram(void *program, unsigned count, void **devices, const char *options, void *notify, void *data) {
    Build *next = REAL("libOpenCL", clBuildProgram);
    if (!next) return -59; /* an invalid operation: a program probed for OpenCL, and has none */
    if (next_build) return next(program, count, devices, options, notify, data);
    return build(next, program, count, devices, options, notify, data);
}

int clCompileProgram(void *program, unsigned count, void **devices, const char *options, unsigned included,
                     void **headers, const char **names, void *notify, void *data) {
    Compile *next = REAL("libOpenCL", clCompileProgram);
    if (!next) return -59;
    if (next_compile) return next(program, count, devices, options, included, headers, names, notify, data);
    return compile(next, program, count, devices, options, included, headers, names, notify, data);
}

static int layer_build(void *program, unsigned count, void **devices, const char *options, void *notify, void *data) {
    return build(next_build, program, count, devices, options, notify, data);
}

static int layer_compile(void *program, unsigned count, void **devices, const char *options, unsigned included,
                         void **headers, const char **names, void *notify, void *data) {
    return compile(next_compile, program, count, devices, options, included, headers, names, notify, data);
}

int clGetLayerInfo(unsigned what, size room, unsigned *version, size *length) {
    if (what != 0x4240 || (version && room < sizeof *version)) return -30; /* only the version of the interface */
    if (version) *version = 100;
    if (length) *length = sizeof *version;
    return 0;
}

int clInitLayer(unsigned count, void **below, unsigned *own_count, void ***own) {
    static void *table[MOST_ENTRIES];
    if (count <= COMPILE) return -30;
    *own_count = count < MOST_ENTRIES ? count : MOST_ENTRIES;
    for (unsigned i = 0; i < *own_count; i++) table[i] = below[i];
    next_build = below[BUILD], next_compile = below[COMPILE];
    table[BUILD] = layer_build, table[COMPILE] = layer_compile;
    *own = table;
    return 0;
}
