#pragma once

#include "os/pages.h"
