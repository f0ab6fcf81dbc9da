// A NumPy allocator whose arrays end at an unreadable page, and stay unreadable once freed.
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>

namespace {

constexpr size_t PAGE = 4096, ALIGNMENT = 8, MOST_SPOILED = 1 << 24;
constexpr int QUARANTINE = 4096;
constexpr int MOST_FENCED = 20000;  // Each takes two of the 65,530 mappings that Linux allows.

struct Header {
    char* base;
    size_t n_mapped;  // Zero if it came from calloc.
    size_t size;
    uintptr_t seal;
};

std::mutex lock;
Header freed[QUARANTINE];
int n_fenced, n_freed;

size_t round_up(size_t size, size_t multiple) { return (size + multiple - 1) / multiple * multiple; }

void* zeros(void*, size_t count, size_t item_size) {
    std::scoped_lock held(lock);
    size_t size = count * item_size, length = sizeof(Header) + round_up(size, ALIGNMENT);
    size_t n_mapped = n_fenced < MOST_FENCED ? round_up(length, PAGE) + PAGE : 0;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    void* memory = n_mapped ? mmap(0, n_mapped, PROT_READ | PROT_WRITE, flags, -1, 0)
                            : calloc(1, length);
    if (memory == MAP_FAILED || !memory) return nullptr;
    char *base = static_cast<char*>(memory), *start = base;
    if (n_mapped) {
        mprotect(base + n_mapped - PAGE, PAGE, PROT_NONE);
        start = base + n_mapped - PAGE - length;
        ++n_fenced;
    }
    auto header = reinterpret_cast<Header*>(start);
    *header = {base, n_mapped, size, ~reinterpret_cast<uintptr_t>(base)};
    return header + 1;
}

// As floats, these bytes are NaN, which shows a read of what was never written.
void* empty(void*, size_t size) {
    void* data = zeros(nullptr, size, 1);
    return data ? memset(data, 0xff, std::min(size, MOST_SPOILED)) : nullptr;
}

void release(void*, void* data, size_t) {
    if (!data) return;
    Header header = static_cast<Header*>(data)[-1];
    if (header.seal != ~reinterpret_cast<uintptr_t>(header.base)) abort();  // An underrun.
    if (!header.n_mapped) return free(header.base);
    std::scoped_lock held(lock);
    mmap(header.base, header.n_mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    Header& oldest = freed[n_freed++ % QUARANTINE];
    if (oldest.base) munmap(oldest.base, oldest.n_mapped);
    oldest = header;
    --n_fenced;
}

void* resize(void*, void* old, size_t size) {
    void* data = empty(nullptr, size);
    if (data && old) {
        memcpy(data, old, std::min(size, static_cast<Header*>(old)[-1].size));
        release(nullptr, old, 0);
    }
    return data;
}

}  // namespace

extern "C" {
// NumPy's PyDataMem_Handler.
struct Handler {
    char name[127] = "fence";
    uint8_t version = 1;
    void* context = nullptr;
    decltype(&empty) malloc = empty;
    decltype(&zeros) calloc = zeros;
    decltype(&resize) realloc = resize;
    decltype(&release) free = release;
} handler;
}
