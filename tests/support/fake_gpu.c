// A PluggableDevice whose "GPU" memory is host memory. It has no kernels: what it adds is TensorFlow's real
// device allocator, with its statistics and its out-of-memory errors. tests/support/fake_gpu.py builds it.
//
// Read from the environment:
//   FAKE_GPU_COUNT   how many devices there are (2)
//   FAKE_GPU_MIB     the size of each (200); from 225 up, TensorFlow holds back a reserve of about that much
//   FAKE_GPU_LAG_MS  how long an event stays pending, as it does behind a busy stream (0)
//   FAKE_GPU_BFC     0 for TensorFlow's pass-through allocator, whose counters stay at zero (1)
//   FAKE_GPU_GROWTH  1 to force memory growth; without it, as on CUDA, the first allocation takes the pool (0)
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

#define ALIGNMENT 256

struct SP_Stream_st { char unused; };
struct SP_Timer_st { char unused; };
struct SP_Event_st { _Atomic int64_t done_at; };

static TF_Status* (*new_status)(void);
static void (*delete_status)(TF_Status*);

static int64_t setting(const char* name, int64_t otherwise) {
  const char* text = getenv(name);
  return text ? atoll(text) : otherwise;
}

static int64_t now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// Memory

static void* host_allocate(const SP_Device* device, uint64_t size) {
  void* memory = NULL;
  return posix_memalign(&memory, ALIGNMENT, size) == 0 ? memory : NULL;
}
static void host_free(const SP_Device* device, void* memory) { free(memory); }

static void device_allocate(const SP_Device* device, uint64_t size, int64_t space, SP_DeviceMemoryBase* out) {
  out->struct_size = SP_DEVICE_MEMORY_BASE_STRUCT_SIZE;
  out->opaque = host_allocate(device, size);
  out->size = out->opaque ? size : 0;
}
static void device_free(const SP_Device* device, SP_DeviceMemoryBase* memory) { free(memory->opaque); }

static TF_Bool no_statistics(const SP_Device* device, SP_AllocatorStats* statistics) { return 0; }

static TF_Bool capacity(const SP_Device* device, int64_t* available, int64_t* total) {
  *available = *total = setting("FAKE_GPU_MIB", 200) << 20;
  return 1;
}

// Copies and fills, all done before they return

static void to_host_now(const SP_Device* device, void* to, const SP_DeviceMemoryBase* from, uint64_t size,
                        TF_Status* status) {
  memcpy(to, from->opaque, size);
}
static void to_device_now(const SP_Device* device, SP_DeviceMemoryBase* to, const void* from, uint64_t size,
                          TF_Status* status) {
  memcpy(to->opaque, from, size);
}
static void across_now(const SP_Device* device, SP_DeviceMemoryBase* to, const SP_DeviceMemoryBase* from,
                       uint64_t size, TF_Status* status) {
  memmove(to->opaque, from->opaque, size);
}
static void to_host(const SP_Device* device, SP_Stream stream, void* to, const SP_DeviceMemoryBase* from,
                    uint64_t size, TF_Status* status) {
  to_host_now(device, to, from, size, status);
}
static void to_device(const SP_Device* device, SP_Stream stream, SP_DeviceMemoryBase* to, const void* from,
                      uint64_t size, TF_Status* status) {
  to_device_now(device, to, from, size, status);
}
static void across(const SP_Device* device, SP_Stream stream, SP_DeviceMemoryBase* to,
                   const SP_DeviceMemoryBase* from, uint64_t size, TF_Status* status) {
  across_now(device, to, from, size, status);
}
static void fill_bytes(const SP_Device* device, SP_Stream stream, SP_DeviceMemoryBase* to, uint8_t pattern,
                       uint64_t size, TF_Status* status) {
  memset(to->opaque, pattern, size);
}
static void fill_zeros(const SP_Device* device, SP_Stream stream, SP_DeviceMemoryBase* to, uint64_t size,
                       TF_Status* status) {
  memset(to->opaque, 0, size);
}
static void fill_words(const SP_Device* device, SP_Stream stream, SP_DeviceMemoryBase* to, uint32_t pattern,
                       uint64_t size, TF_Status* status) {
  for (uint64_t i = 0; i < size / sizeof pattern; i++) ((uint32_t*)to->opaque)[i] = pattern;
}

// Streams, events and timers

static void stream_new(const SP_Device* device, SP_Stream* stream, TF_Status* status) {
  *stream = calloc(1, sizeof **stream);
}
static void stream_free(const SP_Device* device, SP_Stream stream) { free(stream); }
static void stream_follow(const SP_Device* device, SP_Stream later, SP_Stream earlier, TF_Status* status) {}
static void stream_is_fine(const SP_Device* device, SP_Stream stream, TF_Status* status) {}
static void all_is_done(const SP_Device* device, TF_Status* status) {}

static TF_Bool call_back(const SP_Device* device, SP_Stream stream, SE_StatusCallbackFn function, void* argument) {
  TF_Status* status = new_status();
  function(argument, status);
  delete_status(status);
  return 1;
}

static void event_new(const SP_Device* device, SP_Event* event, TF_Status* status) {
  *event = calloc(1, sizeof **event);
}
static void event_free(const SP_Device* device, SP_Event event) { free(event); }
static void event_record(const SP_Device* device, SP_Stream stream, SP_Event event, TF_Status* status) {
  event->done_at = now_ns() + setting("FAKE_GPU_LAG_MS", 0) * 1000000;
}
static SE_EventStatus event_poll(const SP_Device* device, SP_Event event) {
  return now_ns() >= event->done_at ? SE_EVENT_COMPLETE : SE_EVENT_PENDING;
}
static void event_follow(const SP_Device* const device, SP_Stream stream, SP_Event event, TF_Status* const status) {}
static void event_await(const SP_Device* device, SP_Event event, TF_Status* status) {
  const struct timespec pause = {.tv_nsec = 100000};
  while (event_poll(device, event) == SE_EVENT_PENDING) nanosleep(&pause, NULL);
}

static void timer_new(const SP_Device* device, SP_Timer* timer, TF_Status* status) {
  *timer = calloc(1, sizeof **timer);
}
static void timer_free(const SP_Device* device, SP_Timer timer) { free(timer); }
static void timer_mark(const SP_Device* device, SP_Stream stream, SP_Timer timer, TF_Status* status) {}
static uint64_t timer_read(SP_Timer timer) { return 0; }

// The platform

static void count_devices(const SP_Platform* platform, int* count, TF_Status* status) {
  *count = (int)setting("FAKE_GPU_COUNT", 2);
}
static void device_new(const SP_Platform* platform, SE_CreateDeviceParams* params, TF_Status* status) {
  params->device->struct_size = SP_DEVICE_STRUCT_SIZE;
  params->device->ordinal = params->ordinal;
  params->device->hardware_name = "host memory";
}
static void device_delete(const SP_Platform* platform, SP_Device* device) {}

static void device_functions_new(const SP_Platform* platform, SE_CreateDeviceFnsParams* params, TF_Status* status) {
  params->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
}
static void device_functions_delete(const SP_Platform* platform, SP_DeviceFns* functions) {}

static void timer_functions_new(const SP_Platform* platform, SP_TimerFns* functions, TF_Status* status) {
  functions->struct_size = SP_TIMER_FNS_STRUCT_SIZE;
  functions->nanoseconds = timer_read;
}
static void timer_functions_delete(const SP_Platform* platform, SP_TimerFns* functions) {}

static void executor_new(const SP_Platform* platform, SE_CreateStreamExecutorParams* params, TF_Status* status) {
  *params->stream_executor = (SP_StreamExecutor){
      .struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE,
      .allocate = device_allocate,
      .deallocate = device_free,
      .host_memory_allocate = host_allocate,
      .host_memory_deallocate = host_free,
      .get_allocator_stats = no_statistics,
      .device_memory_usage = capacity,
      .create_stream = stream_new,
      .destroy_stream = stream_free,
      .create_stream_dependency = stream_follow,
      .get_stream_status = stream_is_fine,
      .create_event = event_new,
      .destroy_event = event_free,
      .get_event_status = event_poll,
      .record_event = event_record,
      .wait_for_event = event_follow,
      .create_timer = timer_new,
      .destroy_timer = timer_free,
      .start_timer = timer_mark,
      .stop_timer = timer_mark,
      .memcpy_dtoh = to_host,
      .memcpy_htod = to_device,
      .memcpy_dtod = across,
      .sync_memcpy_dtoh = to_host_now,
      .sync_memcpy_htod = to_device_now,
      .sync_memcpy_dtod = across_now,
      .block_host_for_event = event_await,
      .block_host_until_done = stream_is_fine,
      .synchronize_all_activity = all_is_done,
      .mem_zero = fill_zeros,
      .memset = fill_bytes,
      .memset32 = fill_words,
      .host_callback = call_back,
  };
}
static void executor_delete(const SP_Platform* platform, SP_StreamExecutor* executor) {}

static void platform_delete(SP_Platform* platform) {}
static void platform_functions_delete(SP_PlatformFns* functions) {}

// Python loads TensorFlow's libraries with RTLD_LOCAL, so their symbols are not in the global scope.
static void* tensorflow_symbol(const char* name) {
  const char* libraries[] = {"libtensorflow_framework.so.2", "libtensorflow_cc.so.2"};
  for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++) {
    void* library = dlopen(libraries[i], RTLD_NOW | RTLD_NOLOAD);
    void* symbol = library ? dlsym(library, name) : NULL;
    if (symbol) return symbol;
  }
  abort();
}

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status* status) {
  new_status = tensorflow_symbol("TF_NewStatus");
  delete_status = tensorflow_symbol("TF_DeleteStatus");
  *params->platform = (SP_Platform){
      .struct_size = SP_PLATFORM_STRUCT_SIZE,
      .name = "FAKE",
      .type = "GPU",
      .use_bfc_allocator = setting("FAKE_GPU_BFC", 1),
      .force_memory_growth = setting("FAKE_GPU_GROWTH", 0),
  };
  *params->platform_fns = (SP_PlatformFns){
      .struct_size = SP_PLATFORM_FNS_STRUCT_SIZE,
      .get_device_count = count_devices,
      .create_device = device_new,
      .destroy_device = device_delete,
      .create_device_fns = device_functions_new,
      .destroy_device_fns = device_functions_delete,
      .create_stream_executor = executor_new,
      .destroy_stream_executor = executor_delete,
      .create_timer_fns = timer_functions_new,
      .destroy_timer_fns = timer_functions_delete,
  };
  params->destroy_platform = platform_delete;
  params->destroy_platform_fns = platform_functions_delete;
}
