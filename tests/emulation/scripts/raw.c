/* Makes folders in /tmp as Go would: with no C library between, and with data just below a small stack. */
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>

static char stack[8192], long_path[300] = "/tmp/made/";
static int failures;

static inline __attribute__((always_inline)) void make(const char *path) {
    long result;
#ifdef __x86_64__
    const char *kept = path;
    __asm__ volatile("syscall" : "=a"(result), "+S"(kept) : "0"(SYS_mkdirat), "D"(AT_FDCWD), "d"(0755) : "rcx", "r11", "memory");
#else
    register long first __asm__("x0") = AT_FDCWD, mode __asm__("x2") = 0755, number __asm__("x8") = SYS_mkdirat;
    register const char *kept __asm__("x1") = path;
    __asm__ volatile("svc 0" : "+r"(first), "+r"(kept) : "r"(mode), "r"(number) : "memory");
    result = first;
#endif
    failures += result != 0 || kept != path;
}

static void work(void) {
    make("/tmp/made");
    make("/tmp/made/short");
    make(long_path);
}

int main(void) {
    enum { OWN_BYTES = 512 };
    ucontext_t outer, inner;
    memset(long_path + strlen(long_path), 'l', 250);
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack + sizeof stack - OWN_BYTES, .ss_size = OWN_BYTES};
    inner.uc_link = &outer;
    makecontext(&inner, work, 0);
    swapcontext(&outer, &inner);
    for (unsigned at = 0; at < sizeof stack - OWN_BYTES; at++) failures += stack[at] != 0;
    return failures != 0;
}
