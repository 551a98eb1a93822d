/* The calling thread's Python frames, read without the GIL and without allocating. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const void* data;
    size_t length; /* in characters */
    int width;     /* bytes a character; 0 for ASCII */
} PythonText;

/* The innermost frame, or NULL on a thread that runs no Python. */
void* innermost_frame(void);
void* calling_frame(void* frame);
PythonText frame_function(void* frame);
PythonText frame_file(void* frame);
int frame_line(void* frame);

#ifdef __cplusplus
}
#endif
