/* Optional oneDNN kernels. Link octavo::onednn and set octavo_model_options.fallback to octavo_onednn_fallback(). */
#ifndef OCTAVO_ONEDNN_H
#define OCTAVO_ONEDNN_H

#include "octavo/octavo.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The result is valid for the lifetime of the process and must not be freed. */
const octavo_fallback* octavo_onednn_fallback(void);

#ifdef __cplusplus
}
#endif

#endif /* OCTAVO_ONEDNN_H */
