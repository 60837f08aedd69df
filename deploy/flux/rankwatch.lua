-- For the Flux job shell's lua.d folder: preloads the shim into a job's tasks. An error here would fail the job.

local shim = "/opt/rankwatch/lib/librankwatch.so"

local function put_first(name, value, sign)
    local before = shell.getenv(name) or ""
    if not before:find(sign, 1, true) then
        shell.setenv(name, before == "" and value or value .. ":" .. before)
    end
end

pcall(function()
    local disable, file = shell.getenv("RANKWATCH_DISABLE") or "", io.open(shim)
    if file and file:close() and (disable == "" or disable == "0") then
        put_first("LD_PRELOAD", shim, "/librankwatch.so")
        put_first("ASAN_OPTIONS", "verify_asan_link_order=0", "verify_asan_link_order=")
        shell.setenv("RANKWATCH_HOST_PRELOAD", shim)
    end
end)
