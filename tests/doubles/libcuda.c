/* The part of the CUDA driver that PyCUDA needs for buffers, over host memory.
 * Every call but the first few needs a current context, and an asynchronous copy waits for a synchronise. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201, MOST = 16 };
static __thread int depth;
static int context, live, waiting;
static struct { void *to; const void *from; size_t size; } queue[MOST];
#define IN_CONTEXT if (!depth) return INVALID_CONTEXT

int cuInit(unsigned flags) { return OK; }
int cuDriverGetVersion(int *version) { *version = 12090; return OK; }
int cuGetErrorString(int error, const char **text) { *text = "refused by the stand-in driver"; return OK; }
int cuDeviceGet(int *device, int index) { *device = index; return index ? INVALID_VALUE : OK; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in"); return OK; }
int cuDeviceComputeCapability(int *major, int *minor, int device) { *major = 8; *minor = 7; return OK; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = 8; return attribute == 16 ? OK : INVALID_VALUE; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = (size_t)8 << 30; return OK; }
int cuDevicePrimaryCtxRetain(void **handle, int device) { *handle = &context; return OK; }
int cuDevicePrimaryCtxRelease_v2(int device) { return OK; }
int cuCtxDetach(void *handle) { return OK; }
int cuCtxPushCurrent_v2(void *handle) { depth++; return OK; }
int cuCtxPopCurrent_v2(void **handle) { IN_CONTEXT; depth--; *handle = &context; return OK; }

static int take(void **memory, size_t size) { IN_CONTEXT; live++; *memory = memset(malloc(size), 255, size); return OK; }
static int give(void *memory) { IN_CONTEXT; live--; free(memory); return OK; }
int cuMemAlloc_v2(void **memory, size_t size) { return take(memory, size); }
int cuMemHostAlloc(void **memory, size_t size, unsigned flags) { return take(memory, size); }
int cuStreamCreate(void **stream, unsigned flags) { return take(stream, 1); }
int cuMemFree_v2(void *memory) { return give(memory); }
int cuMemFreeHost(void *memory) { return give(memory); }
int cuStreamDestroy_v2(void *stream) { return give(stream); }

/* A graph here records nothing. A handle that was cut short on its way through ctypes would crash `free`. */
int cuStreamBeginCapture_v2(void *stream, int mode) { IN_CONTEXT; return *(char *)stream && mode == 1 ? OK : INVALID_VALUE; }
int cuStreamEndCapture(void *stream, void **graph) { return take(graph, 1); }
int cuGraphInstantiate(void **executable, void *graph, void *node, char *log, size_t size) { return take(executable, 1); }
int cuGraphLaunch(void *executable, void *stream) { IN_CONTEXT; return *(char *)executable ? OK : INVALID_VALUE; }
int cuGraphDestroy(void *graph) { return give(graph); }
int cuGraphExecDestroy(void *executable) { return give(executable); }

static int later(void *to, const void *from, size_t size) {
    IN_CONTEXT;
    if (waiting == MOST) return INVALID_VALUE;
    queue[waiting].to = to, queue[waiting].from = from, queue[waiting++].size = size;
    return OK;
}
int cuCtxSynchronize(void) {
    IN_CONTEXT;
    for (int i = 0; i < waiting; i++) memcpy(queue[i].to, queue[i].from, queue[i].size);
    waiting = 0;
    return OK;
}
int cuStreamSynchronize(void *stream) { return cuCtxSynchronize(); }
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, void *stream) { return later(to, from, size); }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, void *stream) { return later(to, from, size); }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { IN_CONTEXT; memcpy(to, from, size); return OK; }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { IN_CONTEXT; memcpy(to, from, size); return OK; }

__attribute__((destructor)) static void report_leaks(void) {
    if (live) fprintf(stderr, "%d CUDA resources were never freed\n", live);
}
