/* The little that a kernel needs of the runtime's C structures, so that it builds with a C compiler alone.
 * Only their leading fields are declared: the runtime adds new ones at the end.
 * With a LiteRT or TensorFlow checkout at hand, include its c/common.h instead. */
#ifndef KERNEL_API_H
#define KERNEL_API_H

#include <stddef.h>
#include <stdint.h>

typedef enum { kTfLiteOk = 0, kTfLiteError = 1 } TfLiteStatus;
typedef enum { kTfLiteFloat32 = 1, kTfLiteInt32 = 2, kTfLiteUInt8 = 3, kTfLiteInt8 = 9 } TfLiteType;

typedef struct {
  int size;
  int data[];
} TfLiteIntArray;

/* Declared whole, because kernels index an array of them. */
typedef struct {
  TfLiteType type;
  union { float *f; int32_t *i32; int8_t *int8; void *data; } data;
  TfLiteIntArray *dims;
  struct { float scale; int32_t zero_point; } params;
  int allocation_type;
  size_t bytes;
  const void *allocation;
  const char *name;
  void *delegate;
  int buffer_handle;
  char data_is_stale, is_variable;
  struct { int type; void *params; } quantization;
  void *sparsity;
  const TfLiteIntArray *dims_signature;
} TfLiteTensor;

typedef struct {
  TfLiteIntArray *inputs, *outputs, *intermediates, *temporaries; /* Indices into TfLiteContext.tensors. */
  void *user_data;                                                /* What init returned. */
} TfLiteNode;

typedef struct TfLiteContext TfLiteContext;
struct TfLiteContext {
  size_t tensors_size;
  void *GetExecutionPlan;
  TfLiteTensor *tensors;
  void *impl_;
  TfLiteStatus (*ResizeTensor)(TfLiteContext *, TfLiteTensor *, TfLiteIntArray *shape); /* Frees `shape`. */
  void (*ReportError)(TfLiteContext *, const char *format, ...);
};

typedef struct {
  void *(*init)(TfLiteContext *, const char *options, size_t length);
  void (*free)(TfLiteContext *, void *user_data);
  TfLiteStatus (*prepare)(TfLiteContext *, TfLiteNode *);
  TfLiteStatus (*invoke)(TfLiteContext *, TfLiteNode *);
} TfLiteRegistration;

#endif
