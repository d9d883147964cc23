/* Answers as NVML does for four GPUs. GPU n is 60+n% busy, holds 70+n GiB and draws 500+n W. */

#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, GPUS = 4 };
typedef unsigned *Device;
static unsigned devices[GPUS] = {0, 1, 2, 3};

int nvmlInit_v2(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = GPUS;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
    if (index >= GPUS) return INVALID_ARGUMENT;
    *device = &devices[index];
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Device *device) {
    return nvmlDeviceGetHandleByIndex_v2(atoi(uuid + sizeof "GPU"), device);
}

int nvmlDeviceGetUUID(Device device, char *uuid, unsigned length) {
    snprintf(uuid, length, "GPU-%u", *device);
    return SUCCESS;
}

int nvmlDeviceGetName(Device device, char *name, unsigned length) {
    const char *kind = getenv("KIND_OF_GPU");
    snprintf(name, length, "%s", kind ? kind : "H100");
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Device device, unsigned *gpu_and_memory) {
    gpu_and_memory[0] = 60 + *device;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Device device, unsigned long long *total_free_and_used) {
    total_free_and_used[2] = (70ULL + *device) << 30;
    return SUCCESS;
}

int nvmlDeviceGetPowerUsage(Device device, unsigned *milliwatts) {
    *milliwatts = 1000 * (500 + *device);
    return SUCCESS;
}
