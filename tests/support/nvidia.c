/* A stand-in for the NVIDIA driver's libnvidia-ml.so.1 and libcuda.so.1, which the real pynvml loads.
 *
 * It answers from the file that TEST_DRIVER names. Its first line holds the results of nvmlInit and cuInit.
 * Each other line is a device: the result of asking for it, its kind (G for a GPU, P for a GPU in MIG mode,
 * I for an instance of the last P), its memory in MiB, its UUID and its name. More letters may follow the kind:
 * X for the compute mode EXCLUSIVE_PROCESS, F for PROHIBITED, N for a GPU that is a NUMA node, U for one that
 * has no memory of its own to report, and O for persistence mode off.
 *
 * A process holds GPU memory by making a file beside that one, named "held.UUID.PID.MEBIBYTES".
 * Each cuInit adds a line to the file "started": CUDA_VISIBLE_DEVICES, and how many GPUs NVML had opened. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, MOST_INSTANCES = 7, NO_DEVICE = 100 };

typedef struct { int result; char kind[8]; unsigned long long mebibytes; char uuid[80], name[96]; } Device;

static Device devices[32];
static int count, nvml_result, cuda_result, opened;

static void load(void) {
  FILE *file = fopen(getenv("TEST_DRIVER"), "r");
  if (fscanf(file, "%d %d", &nvml_result, &cuda_result) != 2) abort();
  Device *d = devices;
  while (fscanf(file, "%d %7s %llu %79s %95[^\n]", &d->result, d->kind, &d->mebibytes, d->uuid, d->name) == 5) d++;
  count = d - devices;
  fclose(file);
}

static int is(Device *device, char letter) { return strchr(device->kind, letter) != NULL; }

/* CUDA takes an index, or a UUID with its prefix. */
int cuInit(unsigned flags) {
  load();
  char path[4096];
  const char *driver = getenv("TEST_DRIVER"), *visible = getenv("CUDA_VISIBLE_DEVICES") ?: "0";
  snprintf(path, sizeof path, "%.*s/started", (int)(strrchr(driver, '/') - driver), driver);
  FILE *log = fopen(path, "a");
  fprintf(log, "%s %d\n", visible, opened);
  fclose(log);
  int is_index = *visible && !visible[strspn(visible, "0123456789,")];
  return is_index || !strncmp(visible, "GPU-", 4) || !strncmp(visible, "MIG-", 4) ? cuda_result : NO_DEVICE;
}

int cuGetErrorName(int error, const char **name) { *name = error == 999 ? "CUDA_ERROR_UNKNOWN" : NULL; return OK; }

int nvmlInitWithFlags(unsigned flags) { load(); return nvml_result; }
int nvmlShutdown(void) { return OK; }

int nvmlDeviceGetCount_v2(unsigned *gpus) {
  *gpus = 0;
  for (int i = 0; i < count; i++) *gpus += !is(devices + i, 'I');
  return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **found) {
  for (*found = devices; is(*found, 'I') || index--; ++*found) {}
  opened++;
  return (*found)->result;
}

int nvmlDeviceGetUUID(Device *device, char *text, unsigned size) { snprintf(text, size, "%s", device->uuid); return OK; }
int nvmlDeviceGetName(Device *device, char *text, unsigned size) { snprintf(text, size, "%s", device->name); return OK; }

int nvmlDeviceGetHandleByUUID(const char *uuid, Device **found) {
  for (*found = devices; *found < devices + count; ++*found)
    if (!strcmp((*found)->uuid, uuid)) return (*found)->result;
  return NOT_FOUND;
}

typedef struct { unsigned pid; unsigned long long bytes; unsigned gpu_instance, compute_instance; } Process;

/* A PID of 0 stands for a process of another container: its memory is in use, and it is not listed. */
static unsigned holders(Device *device, Process *processes, unsigned long long *used) {
  char pattern[4096];
  const char *path = getenv("TEST_DRIVER");
  int folder = strrchr(path, '/') - path;
  int length = snprintf(pattern, sizeof pattern, "%.*s/held.%s.*", folder, path, device->uuid);
  glob_t files;
  unsigned listed = 0, pid;
  unsigned long long mebibytes;
  *used = 0;
  if (glob(pattern, 0, NULL, &files)) return 0;
  for (size_t i = 0; i < files.gl_pathc; i++) {
    if (sscanf(files.gl_pathv[i] + length - 1, "%u.%llu", &pid, &mebibytes) != 2 || (pid && kill(pid, 0))) continue;
    *used += mebibytes << 20;
    if (pid) processes[listed++] = (Process){pid, mebibytes << 20};
  }
  globfree(&files);
  return listed;
}

int nvmlDeviceGetMemoryInfo(Device *device, unsigned long long *total_free_used) {
  Process processes[64];
  if (is(device, 'U')) return NOT_SUPPORTED;
  holders(device, processes, total_free_used + 2);
  total_free_used[0] = device->mebibytes << 20;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device *device, unsigned *size, Process *found) {
  Process processes[64];
  unsigned long long used;
  unsigned room = *size;
  *size = holders(device, processes, &used);
  if (*size > room) return INSUFFICIENT_SIZE;
  if (*size) memcpy(found, processes, *size * sizeof(Process));
  return OK;
}

int nvmlDeviceGetComputeMode(Device *device, int *mode) { *mode = is(device, 'X') ? 3 : is(device, 'F') ? 2 : 0; return OK; }
int nvmlDeviceGetPersistenceMode(Device *device, int *mode) { *mode = !is(device, 'O'); return OK; }
int nvmlDeviceGetNumaNodeId(Device *device, unsigned *node) { *node = 1; return is(device, 'N') ? OK : NOT_SUPPORTED; }

int nvmlDeviceGetMigMode(Device *device, unsigned *current, unsigned *pending) {
  *current = *pending = 1;
  return is(device, 'P') ? OK : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(Device *device, unsigned *most) { *most = MOST_INSTANCES; return OK; }

int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, unsigned index, Device **found) {
  for (unsigned i = 0; i <= index; i++)
    if (!is(device + i + 1, 'I')) return NOT_FOUND;
  *found = device + index + 1;
  return OK;
}
