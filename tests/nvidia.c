/* A stand-in for the NVIDIA driver's libnvidia-ml.so.1 and libcuda.so.1, which the real pynvml loads.
 *
 * It answers from the file that TEST_DRIVER names. Its first line holds the results of nvmlInit and cuInit.
 * Each other line is a device: the result of asking for it, its kind (G for a GPU, P for a GPU in MIG mode,
 * I for an instance of the last P), its memory in MiB, its UUID and its name. */
#include <stdio.h>
#include <stdlib.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, MOST_INSTANCES = 7 };

typedef struct { int result; char kind; unsigned long long mebibytes; char uuid[80], name[96]; } Device;

static Device devices[32];
static int count, nvml_result, cuda_result;

static void load(void) {
  FILE *file = fopen(getenv("TEST_DRIVER"), "r");
  if (fscanf(file, "%d %d", &nvml_result, &cuda_result) != 2) abort();
  Device *d = devices;
  while (fscanf(file, "%d %c %llu %79s %95[^\n]", &d->result, &d->kind, &d->mebibytes, d->uuid, d->name) == 5) d++;
  count = d - devices;
  fclose(file);
}

int cuInit(unsigned flags) { load(); return cuda_result; }
int cuGetErrorName(int error, const char **name) { *name = error == 999 ? "CUDA_ERROR_UNKNOWN" : NULL; return OK; }

int nvmlInitWithFlags(unsigned flags) { load(); return nvml_result; }
int nvmlShutdown(void) { return OK; }

int nvmlDeviceGetCount_v2(unsigned *gpus) {
  *gpus = 0;
  for (int i = 0; i < count; i++) *gpus += devices[i].kind != 'I';
  return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **found) {
  for (*found = devices; (*found)->kind == 'I' || index--; ++*found) {}
  return (*found)->result;
}

int nvmlDeviceGetUUID(Device *device, char *text, unsigned size) { snprintf(text, size, "%s", device->uuid); return OK; }
int nvmlDeviceGetName(Device *device, char *text, unsigned size) { snprintf(text, size, "%s", device->name); return OK; }
int nvmlDeviceGetMemoryInfo(Device *device, unsigned long long *total) { *total = device->mebibytes << 20; return OK; }

int nvmlDeviceGetMigMode(Device *device, unsigned *current, unsigned *pending) {
  *current = *pending = 1;
  return device->kind == 'P' ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(Device *device, unsigned *most) { *most = MOST_INSTANCES; return OK; }

int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, unsigned index, Device **found) {
  for (unsigned i = 0; i <= index; i++)
    if (device[i + 1].kind != 'I') return NOT_FOUND;
  *found = device + index + 1;
  return OK;
}
