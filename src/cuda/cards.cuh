/* Making a card current, and whether this build can use it. */
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include "rowkit/base.h"

namespace rowkit {

/* Call it once, before any card is made current. */
rk_status find_driver_functions();

/* Makes a card current for a while. It then puts the thread's context back, and not its device: a thread that has no
 * context reports device 0, and setting that device would make a context there. */
class CurrentCard {
  public:
    CurrentCard() = default;
    ~CurrentCard() { leave(); }
    CurrentCard(const CurrentCard &) = delete;
    CurrentCard &operator=(const CurrentCard &) = delete;

    cudaError_t enter(int index);
    void leave();

  private:
    CUcontext previous = nullptr;
    bool has_changed = false;
};

/* Fails unless this build has kernels for the current card, whose index this is. */
rk_status check_code(int index);

} // namespace rowkit
