-- What has run, what is running, and what has failed.
SET NOCOUNT ON;

SELECT TOP 20 * FROM jobs.job_executions WHERE job_name = 'CountOrders' ORDER BY start_time DESC;
SELECT * FROM jobs.job_executions WHERE is_active = 1 ORDER BY start_time DESC;

SELECT job_name, shops = COUNT(*),
    failed = SUM(CASE lifecycle WHEN 'Succeeded' THEN 0 ELSE 1 END),
    slowest_ms = MAX(DATEDIFF(millisecond, start_time, end_time)),
    last_run = CONVERT(varchar(19), MAX(start_time), 120)
FROM jobs.job_executions
WHERE target_database_name IS NOT NULL AND create_time > DATEADD(day, -1, GETUTCDATE())
GROUP BY job_name
ORDER BY job_name;

IF (SELECT COUNT(*) FROM jobs.job_executions WHERE target_type = 'SqlDatabase' AND lifecycle = 'Succeeded') <> 4
    THROW 50001, 'Each job should have succeeded on two shops.', 1;
GO
