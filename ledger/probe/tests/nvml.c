/* A stand-in for NVML with two unlike GPUs. It lacks nvmlDeviceGetNumGpuCores, as old drivers do. */
#include <stdio.h>
#include <string.h>

struct device { const char *name, *uuid; unsigned long long mib; int major, minor; unsigned mig; };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };

static struct device devices[] = {
    {"Stand-in A", "GPU-aaaa", 81920, 9, 0, 1},
    {"Stand-in B", "GPU-bbbb", 24576, 8, 9, 0},
};
static struct device slice = {"Stand-in A MIG 1g.10gb", "MIG-cccc", 10240, 9, 0, 0};

static int put(char *out, unsigned size, const char *text) { snprintf(out, size, "%s", text); return 0; }

int nvmlInit_v2(void) { return INIT_STATUS; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return put(out, size, "570.86.15"); }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = 12080; return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **device) { *device = &devices[index]; return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, struct device **device) { *device = &slice; return strcmp(uuid, slice.uuid) ? 6 : 0; }
int nvmlDeviceGetName(struct device *device, char *out, unsigned size) { return put(out, size, device->name); }
int nvmlDeviceGetUUID(struct device *device, char *out, unsigned size) { return put(out, size, device->uuid); }
int nvmlDeviceGetMemoryInfo_v2(struct device *device, struct memory *memory) { memory->total = device->mib << 20; return 0; }
int nvmlDeviceGetMigMode(struct device *device, unsigned *now, unsigned *pending) { *now = *pending = device->mig; return 0; }

int nvmlDeviceGetCudaComputeCapability(struct device *device, int *major, int *minor) {
    *major = device->major;
    *minor = device->minor;
    return 0;
}
