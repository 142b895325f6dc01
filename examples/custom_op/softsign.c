/* The custom operator "Softsign": y = x / (1 + |x|). */
#include <stdlib.h>
#include <string.h>

#include "kernel_api.h"

static TfLiteStatus prepare(TfLiteContext *context, TfLiteNode *node) {
  if (node->inputs->size != 1 || node->outputs->size != 1 || node->inputs->data[0] < 0) {
    context->ReportError(context, "Softsign takes one input and gives one output");
    return kTfLiteError;
  }
  const TfLiteTensor *x = &context->tensors[node->inputs->data[0]];
  TfLiteTensor *y = &context->tensors[node->outputs->data[0]];
  if (x->type != kTfLiteFloat32 || y->type != kTfLiteFloat32) {
    context->ReportError(context, "Softsign computes in float32");
    return kTfLiteError;
  }
  /* TfLiteIntArrayCopy would do this, but the LiteRT wheel does not export it. */
  size_t bytes = sizeof(TfLiteIntArray) + x->dims->size * sizeof(int);
  TfLiteIntArray *shape = malloc(bytes);
  return shape ? context->ResizeTensor(context, y, memcpy(shape, x->dims, bytes)) : kTfLiteError;
}

static TfLiteStatus invoke(TfLiteContext *context, TfLiteNode *node) {
  const TfLiteTensor *x = &context->tensors[node->inputs->data[0]];
  TfLiteTensor *y = &context->tensors[node->outputs->data[0]];
  for (size_t i = 0; i < x->bytes / sizeof(float); i++) {
    float value = x->data.f[i];
    y->data.f[i] = value / (1 + (value < 0 ? -value : value));
  }
  return kTfLiteOk;
}

#ifdef _WIN32
__declspec(dllexport)
#endif
TfLiteRegistration *Register_SOFTSIGN(void) {
  static TfLiteRegistration registration = {.prepare = prepare, .invoke = invoke};
  return &registration;
}
