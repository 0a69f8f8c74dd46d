/* The part of CUDA's driver API that rowkit uses. It finds these with cudaGetDriverEntryPointByVersion. */
#ifndef ROWKIT_STAND_IN_CUDA_H
#define ROWKIT_STAND_IN_CUDA_H

using CUcontext = struct CUctx_st *;
enum CUresult { CUDA_SUCCESS };

CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuCtxSetCurrent(CUcontext context);

#endif
